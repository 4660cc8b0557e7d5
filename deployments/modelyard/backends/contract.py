"""What a runtime asks of a backend, and the batch that it gives it."""

from collections import abc
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from modelyard.backends.cache_size import CacheSize
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Sequence
from modelyard.generation.pages import PAGE

SCORED_AT_ONCE = 16


class Batch(NamedTuple):
    """Rows of consecutive tokens: a text, a piece of a prompt, or one token to decode."""

    tokens: Tensor
    positions: Tensor
    """Both are [tokens], row after row."""
    lengths: Tensor
    slots: Tensor
    pages: Tensor
    """[rows, pages]. Each row's page table, padded with zeros."""
    source_lengths: Tensor
    source_pages: Tensor

    @classmethod
    def of_runs(cls, runs: abc.Sequence[tuple[Sequence, int, int]]) -> Self:
        """Each is a sequence, and from which position to which."""
        sequences = [sequence for sequence, _, _ in runs]
        return cls(
            _integers(token for one, start, stop in runs for token in one.tokens(start, stop)),
            _integers(position for _, start, stop in runs for position in range(start, stop)),
            _integers(stop - start for _, start, stop in runs),
            _integers(one.slot for one in sequences),
            _table([one.pages for one in sequences]),
            _integers(len(one.source) for one in sequences),
            _table([one.source_pages for one in sequences]),
        )

    @classmethod
    def of_texts(
        cls,
        texts: abc.Sequence[Any],
        positions: abc.Sequence[Tensor] = (),
        pages: abc.Sequence[tuple[int, ...]] = (),
    ) -> Self:
        """For an encoder. `pages` are where `store_source` writes."""
        zeros, none = np.zeros(len(texts), np.int64), _table([()] * len(texts))
        return cls(
            np.concatenate(texts, dtype=np.int64),
            np.concatenate(positions or [np.arange(len(text)) for text in texts]),
            _integers(map(len, texts)),
            zeros,
            _table(pages) if pages else none,
            zeros,
            none,
        )

    @property
    def rows(self) -> int:
        return len(self.lengths)

    def cut(self, start: int, stop: int) -> "Batch":
        if start == 0 and stop >= self.rows:
            return self
        first, count = self.lengths[:start].sum(), self.lengths[start:stop].sum()
        by_token = (field[first : first + count] for field in self[:2])
        return Batch(*by_token, *(field[start:stop] for field in self[2:]))

    def ends(self) -> Tensor:
        """How many positions each row's last token sees."""
        ends: Tensor = self.positions[np.cumsum(self.lengths) - 1] + 1
        return ends

    def row_of_each_token(self) -> Tensor:
        return np.repeat(np.arange(self.rows), self.lengths)

    def entries(self) -> Tensor:
        """Where in the cache each token's key and value go."""
        page, place = np.divmod(self.positions, PAGE)
        entries: Tensor = self.pages[self.row_of_each_token(), page] * PAGE + place
        return entries


class Chosen(NamedTuple):
    """An entry for each row, and then padding. They may still be being computed."""

    rows: int
    tokens: Any
    logprobs: tuple[Any, Any, Any] | None
    """Each token's, then the likeliest tokens, and theirs. None if no row wants them."""


class DecoderBackend(Protocol):
    """Runs a `Decoder` over a paged cache. One thread calls it."""

    cache_size: CacheSize
    slots: int
    row_tokens: int
    """The most that a row of a prefill may have."""
    chunk_tokens: tuple[int, int]
    runs_ahead: bool
    """Both as `PagedModel` describes them."""

    def encode(self, batch: Batch) -> None:
        """Run the model's encoder, and cache what its decoder will attend to."""

    def step(
        self, batch: Batch, prefills: int, sampled: abc.Sequence[Sequence], keeps_states: bool
    ) -> tuple[Tensor | None, list[Chosen]]:
        """The batch has `prefills` rows of prompts, and then rows of one token to decode.

        The last of those are one of each of `sampled`, whose next token is chosen. With
        `keeps_states` it also gives the prompts' last hidden states.
        """

    def score(self, states: Tensor, tokens: Tensor) -> Chosen:
        """How likely each token is after its state. There are `SCORED_AT_ONCE` of them."""

    def copy_page(self, origin: int, destination: int) -> None: ...

    def reset(self) -> None:
        """Be usable again after a failure."""

    def core_groups(self) -> abc.Sequence["DecoderBackend"]:
        """Copies that share weights, each on its own cores."""


class EncoderBackend(Protocol):
    def embed(self, batch: Batch, pooling: tuple[str, ...]) -> Tensor:
        """[texts, width for each mode of pooling]."""

    def states(self, batch: Batch) -> list[Tensor]:
        """Each text's [tokens, width]."""

    def first_states(self, batch: Batch) -> Tensor:
        """[texts, width]: that of each text's first token."""


def _integers(values: abc.Iterable[int]) -> Tensor:
    return np.fromiter(values, np.int64)


def _table(rows: abc.Sequence[tuple[int, ...]]) -> Tensor:
    width = max(map(len, rows), default=0)
    padded = [row + (0,) * (width - len(row)) for row in rows]
    return np.array(padded, np.int64).reshape(len(rows), width)
