"""Texts to rows of token ids, as sentence-transformers would tokenise them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from tokenizers import Encoding, normalizers

from modelyard.checkpoints.bert.settings import read_json
from modelyard.checkpoints.bert.tokenizer_files import read_tokenizer
from modelyard.checkpoints.unused import Warn, listed, log_warning
from modelyard.core.errors import InvalidRequest, LoadError, excerpt
from modelyard.core.tensors import Tensors

Item = TypeVar("Item")

_TEXTS_PER_CALL = 256
# Tokenising takes far more memory than the text does, so a huge text is judged by its start.
_CHARACTERS_PER_TOKEN = 32
# Cutting a text changes the tokens of its last word. These are more than a word has.
_SPARE_TOKENS = 256
# Blanks, or one endless word, make few tokens however long they go on.
_MOST_CHARACTERS = 1 << 20
_UNUSED_SETTINGS = (
    *("tokenizer_args", "processor_kwargs", "processing_kwargs", "model_args", "model_kwargs"),
    *("config_args", "config_kwargs", "query_length", "document_length", "query_expansion"),
)


class TokenLimits(Protocol):
    @property
    def max_tokens(self) -> int: ...

    @property
    def vocabulary(self) -> int: ...


class TextTokenizer:
    """Never changed after it is made, so any thread may use it."""

    def __init__(
        self, folder: Path, config: TokenLimits, prompt: str, warn: Warn = log_warning
    ) -> None:
        # Older folders name this file after the architecture: sentence_roberta_config.json.
        settings_file = min(folder.glob("sentence_*_config.json"), default=None)
        settings = read_json(settings_file) if settings_file else {}
        if settings_file and (unused := [key for key in _UNUSED_SETTINGS if settings.get(key)]):
            warn(f"{settings_file.name} sets {listed(unused)}, which embeddings do not follow.")
        saved = read_json(folder / "tokenizer_config.json", required=False)
        limit = settings.get("max_seq_length") or saved.get("model_max_length")
        self.max_tokens = int(min(limit or config.max_tokens, config.max_tokens))
        self.prompt, self.settings = prompt, saved
        self._tokenizer = tokenizer = read_tokenizer(folder, saved, config.vocabulary)
        if (size := tokenizer.get_vocab_size()) > config.vocabulary:
            raise LoadError(
                f"The tokenizer has {size} tokens, but the model only {config.vocabulary}",
                "Use the tokenizer that the model was trained with.",
            )
        side = saved.get("truncation_side") or (tokenizer.truncation or {}).get("direction")
        self._keeps_end = side == "left"
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if settings.get("do_lower_case"):
            own = [tokenizer.normalizer] if tokenizer.normalizer else []
            tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        is_special = tokenizer.encode("a").special_tokens_mask
        self._opening_tokens = is_special.index(0)
        self._closing_tokens = is_special[::-1].index(0)

    def encode(
        self,
        texts: Sequence[str],
        truncate: bool,
        *,
        whole_request: bool = True,
        prompt: str | None = None,
    ) -> tuple[Tensors, int]:
        """A batch may be part of a request, so an error then quotes its text, with no index.

        A `prompt` takes the place of the model's own.
        """
        prompt = self.prompt if prompt is None else prompt
        ids = np.zeros((len(texts), self.max_tokens), np.int32)
        lengths = np.zeros(len(texts), np.int32)
        for first in range(0, len(texts), _TEXTS_PER_CALL):
            indices = range(first, min(first + _TEXTS_PER_CALL, len(texts)))
            parts = [self._part_to_read(texts[index], index) for index in indices]
            encodings = self._tokenizer.encode_batch_fast([prompt + part for part in parts])
            for index, part, encoding in zip(indices, parts, encodings, strict=True):
                tokens = encoding.ids
                if not truncate and (
                    len(tokens) > self.max_tokens or len(part) < len(texts[index])
                ):
                    place = index if whole_request else None
                    raise self._too_long(place, len(tokens), part, texts[index])
                tokens = self._truncated(tokens)
                ids[index, : len(tokens)] = tokens
                lengths[index] = len(tokens)
        return {"input_ids": ids, "lengths": lengths}, int(lengths.sum())

    def bare_tokens(self, texts: Sequence[str]) -> Iterator[tuple[list[int], bool]]:
        """Each text's tokens with no special ones, and whether all of the text was read."""
        for first in range(0, len(texts), _TEXTS_PER_CALL):
            some = texts[first : first + _TEXTS_PER_CALL]
            parts = [self._part_to_read(text, index) for index, text in enumerate(some, first)]
            encodings = self._tokenizer.encode_batch_fast(parts, add_special_tokens=False)
            for text, part, encoding in zip(some, parts, encodings, strict=True):
                yield encoding.ids, len(part) == len(text)

    def keep(self, tokens: list[int], count: int) -> list[int]:
        """At most `count`, from the end that truncating keeps."""
        return tokens[max(len(tokens) - count, 0) :] if self._keeps_end else tokens[:count]

    def sample_pair(self) -> Encoding:
        return self._tokenizer.encode("a", "a")

    def spans(self, text: str) -> list[tuple[int, int] | None]:
        """Where in the text each token of its row is, with no prompt. None for an added one."""
        part = self._part_to_read(text, 0)
        skipped = len(text) - len(part) if self._keeps_end else 0
        encoding = self._tokenizer.encode(part)
        marked = zip(encoding.offsets, encoding.special_tokens_mask, strict=True)
        return self._truncated(
            [None if added else (start + skipped, end + skipped) for (start, end), added in marked]
        )

    def _truncated(self, tokens: list[Item]) -> list[Item]:
        """The special tokens at both ends stay."""
        if (surplus := len(tokens) - self.max_tokens) <= 0:
            return tokens
        cut = self._opening_tokens if self._keeps_end else self.max_tokens - self._closing_tokens
        return tokens[:cut] + tokens[cut + surplus :]

    def _part_to_read(self, text: str, index: int) -> str:
        """The text, or as much of the end that truncating keeps as is already far too long."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidRequest(
                f"text {index} is not valid Unicode: a lone surrogate at character {error.start}"
            ) from None
        enough = self.max_tokens + _SPARE_TOKENS
        size = enough * _CHARACTERS_PER_TOKEN
        while size < len(text):
            part = text[-size:] if self._keeps_end else text[:size]
            if (
                size >= _MOST_CHARACTERS
                or len(self._tokenizer.encode_batch_fast([part])[0]) > enough
            ):
                return part
            size = min(4 * size, _MOST_CHARACTERS)
        return text

    def _too_long(self, index: int | None, count: int, part: str, text: str) -> InvalidRequest:
        side, kept = ("last", "end") if self._keeps_end else ("first", "start")
        where = "" if len(part) == len(text) else f" in its {side} {len(part)} characters alone"
        problem = f"has {count} tokens{where}, and the model takes at most {self.max_tokens}"
        if count <= self.max_tokens:
            problem = f"has {len(text)} characters, and the model reads at most {len(part)}"
        if index is None:
            return InvalidRequest(f"text {excerpt(text)} {problem}; shorten it")
        return InvalidRequest(
            f"text {index} {problem}; shorten it, or set truncate to use its {kept}"
        )
