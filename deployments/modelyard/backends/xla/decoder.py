"""What both of XLA's ways to run a decoder share: the cache, and batches in compiled shapes."""

from abc import ABC, abstractmethod
from collections import abc
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from modelyard.backends.cache_size import count_slots, size_cache, table_pages
from modelyard.backends.contract import SCORED_AT_ONCE, Batch, Chosen
from modelyard.backends.xla.attention import cache_layout
from modelyard.backends.xla.device import Placement
from modelyard.backends.xla.encoder import NOWHERE, XlaEncoder
from modelyard.backends.xla.memory import reserve
from modelyard.backends.xla.operations import Padded, Style, put_layers
from modelyard.backends.xla.rows import bucket_for
from modelyard.core.contracts import LoadOptions
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Sequence
from modelyard.generation.pages import PAGE
from modelyard.models.operations import Decoder


class Shapes(NamedTuple):
    """For each width of page table, the numbers of rows that are compiled. Both rise."""

    row_tokens: int
    rows: dict[int, tuple[int, ...]]


class XlaDecoder(ABC):
    """A subclass says how much is compiled at once."""

    row_tokens: int

    def __init__(self, model: Decoder, placement: Placement, options: LoadOptions) -> None:
        self.model = model = put_layers(model, placement)
        self._everywhere = placement.everywhere
        for_cpu = not placement.whole_steps
        self._style = Style(placement.dtype, for_cpu, for_cpu, for_cpu)

        page = cache_layout(1, model.attention, placement.dtype)
        page_bytes = model.layers * page.size * page.dtype.itemsize
        self.cache_size = size_cache(model, page_bytes, placement.device, options)
        self.slots = count_slots(model, self.cache_size, options)
        self._layout = cache_layout(self.cache_size.pages, model.attention, placement.dtype)
        self._prefills, self._decodes = self._shapes(table_pages(self.cache_size.context))
        self._caches: list[Any] = []
        self._copy_page = jax.jit(_copy_page, donate_argnums=0, out_shardings=self._everywhere)
        self.reset()

        if model.encode:
            in_turn = for_cpu and placement.dtype != np.float32
            style = Style(placement.dtype, for_cpu, in_turn, for_cpu)
            context = self.cache_size.context
            self._encoder = XlaEncoder(model.encode, model.weights, placement, context, style)

    def compile(self) -> None:
        """Run every shape once, on padding alone, so that nothing compiles later."""
        for shapes, run in (
            (self._prefills, self._warm_prefill),
            (self._decodes, self._warm_decode),
        ):
            for pages, counts in shapes.rows.items():
                for rows in counts:
                    run(self._pad(Batch.of_runs([]), rows, shapes.row_tokens, pages))
        if self.model.encode:
            self._encoder.compile(self._caches)
        states = np.zeros((SCORED_AT_ONCE, len(self.model.head.norm.weight)), np.float32)
        self.score(states, np.zeros(SCORED_AT_ONCE, np.int32))
        self.copy_page(0, 0)
        jax.block_until_ready(self._caches)

    def reset(self) -> None:
        self._caches.clear()
        for _ in range(self.model.layers):
            self._caches.append(reserve(self._layout.shape, self._layout.dtype, self._everywhere))

    def encode(self, batch: Batch) -> None:
        self._encoder.store(batch, self._caches)

    def step(
        self, batch: Batch, prefills: int, sampled: abc.Sequence[Sequence], keeps_states: bool
    ) -> tuple[Tensor | None, list[Chosen]]:
        first_sampled, states, chosen = batch.rows - len(sampled), [], []
        for part, padded in self._parts(batch.cut(0, prefills), self._prefills):
            hidden = self._prefill(padded)
            if keeps_states:
                states.append(np.asarray(hidden)[_places(part, self.row_tokens)])
        for _, padded in self._parts(batch.cut(prefills, first_sampled), self._decodes):
            self._decode(padded, [])
        for part, padded in self._parts(batch.cut(first_sampled, batch.rows), self._decodes):
            chosen.append(self._decode(padded, sampled[: part.rows]))
            sampled = sampled[part.rows :]
        if not chosen and self._style.for_cpu:
            # Otherwise a whole prompt's chunks would queue up ahead of the next request.
            jax.block_until_ready(self._caches)
        return np.concatenate(states) if states else None, chosen

    def copy_page(self, origin: int, destination: int) -> None:
        self._caches[:] = self._copy_page(self._caches, origin, destination)

    def core_groups(self) -> tuple[()]:
        return ()

    @abstractmethod
    def score(self, states: Tensor, tokens: Tensor) -> Chosen: ...

    @abstractmethod
    def _shapes(self, most_pages: int) -> tuple[Shapes, Shapes]:
        """Of prefills, and of decodes."""

    @abstractmethod
    def _prefill(self, batch: Padded) -> Any: ...

    @abstractmethod
    def _decode(self, batch: Padded, sequences: abc.Sequence[Sequence]) -> Chosen: ...

    @abstractmethod
    def _warm_decode(self, batch: Padded) -> None: ...

    def _warm_prefill(self, batch: Padded) -> None:
        self._prefill(batch)

    def _parts(self, batch: Batch, shapes: Shapes) -> Iterator[tuple[Batch, Padded]]:
        """Each has as many of the next rows as any shape holds, in the narrowest such table."""
        while batch.rows:
            longest = np.maximum.accumulate(np.maximum(batch.ends(), batch.source_lengths))
            held = {
                pages: min(counts[-1], int(longest.searchsorted(pages * PAGE, "right")))
                for pages, counts in shapes.rows.items()
            }
            pages = max(held, key=held.__getitem__)
            assert held[pages], "A sequence is longer than the widest table."
            part, batch = batch.cut(0, held[pages]), batch.cut(held[pages], batch.rows)
            rows = bucket_for(part.rows, shapes.rows[pages])
            yield part, self._pad(part, rows, shapes.row_tokens, pages)

    def _pad(self, batch: Batch, rows: int, row_tokens: int, pages: int) -> Padded:
        places = _places(batch, row_tokens)

        def by_token(values: Tensor, padding: int = 0) -> Tensor:
            padded = np.full(rows * row_tokens, padding, np.int32)
            padded[places] = values
            return padded

        def by_row(values: Tensor, padding: int = 0) -> Tensor:
            padded = np.full(rows, padding, np.int32)
            padded[: batch.rows] = values
            return padded

        def table(values: Tensor) -> Tensor:
            padded = np.zeros((rows, pages), np.int32)
            padded[: batch.rows, : values.shape[1]] = values[:, :pages]
            return padded

        has_source = self.model.encode is not None
        return Padded(
            by_token(batch.tokens),
            by_token(batch.positions),
            by_token(batch.entries(), NOWHERE),
            by_row(batch.slots, NOWHERE),
            table(batch.pages),
            by_row(batch.ends()),
            table(batch.source_pages) if has_source else None,
            by_row(batch.source_lengths) if has_source else None,
        )


def _places(batch: Batch, row_tokens: int) -> Tensor:
    """Where each token is, once every row has `row_tokens`."""
    return np.flatnonzero(np.arange(row_tokens) < batch.lengths[:, None])


def _copy_page(caches: list[Any], origin: Any, destination: Any) -> list[Any]:
    return [cache.at[destination].set(cache[origin]) for cache in caches]
