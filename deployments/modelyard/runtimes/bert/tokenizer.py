"""Texts to rows of token ids, as sentence-transformers would tokenise them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, normalizers

from modelyard.core.errors import InvalidRequest, LoadError, excerpt, summarize
from modelyard.core.tensors import Tensors
from modelyard.runtimes.bert.config import EncoderConfig
from modelyard.runtimes.bert.settings import read_json

_TEXTS_PER_CALL = 256
# Tokenising takes far more memory than the text does, so a huge text is judged by its start.
_CHARACTERS_PER_TOKEN = 32
# Cutting a text changes the tokens of its last word. These are more than a word has.
_SPARE_TOKENS = 256
_VOCABULARIES = ("vocab.txt", "vocab.json", "sentencepiece.bpe.model")
_REMEDY = "Save the tokenizer beside the weights, with transformers' save_pretrained."


class TextTokenizer:
    """Never changed after it is made, so any thread may use it."""

    def __init__(self, folder: Path, config: EncoderConfig, prompt: str) -> None:
        # Older folders name this file after the architecture: sentence_roberta_config.json.
        settings_file = min(folder.glob("sentence_*_config.json"), default=None)
        settings = read_json(settings_file) if settings_file else {}
        saved = read_json(folder / "tokenizer_config.json", required=False)
        limit = settings.get("max_seq_length") or saved.get("model_max_length")
        self.max_tokens = int(min(limit or config.max_tokens, config.max_tokens))
        self._prompt = prompt
        self._tokenizer = _read_tokenizer(folder, lower_case=bool(settings.get("do_lower_case")))
        if (size := self._tokenizer.get_vocab_size()) > config.vocabulary:
            raise LoadError(
                f"The tokenizer has {size} tokens, but the model only {config.vocabulary}",
                "Use the tokenizer that the model was trained with.",
            )
        if saved.get("truncation_side", "right") != "right":
            raise LoadError("Truncating on the left is not supported", "Unset truncation_side.")
        is_special = self._tokenizer.encode("a").special_tokens_mask
        self._closing_tokens = is_special[::-1].index(0)

    def encode(
        self, texts: Sequence[str], truncate: bool, *, whole_request: bool = True
    ) -> tuple[Tensors, int]:
        """A batch may be part of a request, so an error then quotes its text, with no index."""
        ids = np.zeros((len(texts), self.max_tokens), np.int32)
        lengths = np.zeros(len(texts), np.int32)
        for first in range(0, len(texts), _TEXTS_PER_CALL):
            indices = range(first, min(first + _TEXTS_PER_CALL, len(texts)))
            starts = [self._start_of(texts[index], index) for index in indices]
            encodings = self._tokenizer.encode_batch_fast([self._prompt + s for s in starts])
            for index, start, encoding in zip(indices, starts, encodings, strict=True):
                tokens = encoding.ids
                if len(tokens) > self.max_tokens:
                    if not truncate:
                        place = index if whole_request else None
                        raise self._too_long(place, len(tokens), start, texts[index])
                    closing = tokens[len(tokens) - self._closing_tokens :]
                    tokens = tokens[: self.max_tokens - len(closing)] + closing
                ids[index, : len(tokens)] = tokens
                lengths[index] = len(tokens)
        return {"input_ids": ids, "lengths": lengths}, int(lengths.sum())

    def _start_of(self, text: str, index: int) -> str:
        """The text, or a start of it that is already far too long."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidRequest(
                f"text {index} is not valid Unicode: a lone surrogate at character {error.start}"
            ) from None
        enough = self.max_tokens + _SPARE_TOKENS
        size = enough * _CHARACTERS_PER_TOKEN
        while size < len(text):
            if len(self._tokenizer.encode_batch_fast([text[:size]])[0]) > enough:
                return text[:size]
            size *= 4
        return text

    def _too_long(self, index: int | None, count: int, start: str, text: str) -> InvalidRequest:
        part = "" if len(start) == len(text) else f" in its first {len(start)} characters alone"
        problem = f"has {count} tokens{part}, and the model takes at most {self.max_tokens}"
        if index is None:
            return InvalidRequest(f"text {excerpt(text)} {problem}; shorten it")
        return InvalidRequest(
            f"text {index} {problem}; shorten it, or set truncate to use its start"
        )


def _read_tokenizer(folder: Path, *, lower_case: bool) -> Tokenizer:
    file = folder / "tokenizer.json"
    # Without a vocabulary transformers makes up an empty one, which turns every word into [UNK].
    if not any((folder / name).is_file() for name in (file.name, *_VOCABULARIES)):
        raise LoadError(f"There is no tokenizer.json or vocab.txt in {folder}", _REMEDY)
    try:
        if file.is_file():
            tokenizer = Tokenizer.from_str(file.read_text(encoding="utf-8-sig"))
        else:
            tokenizer = _convert_vocabulary(folder)
    except Exception as error:  # tokenizers raises the base class.
        raise LoadError(f"Cannot read the tokenizer ({summarize(error)})", _REMEDY) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if lower_case:
        own = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return tokenizer


def _convert_vocabulary(folder: Path) -> Tokenizer:
    from transformers import AutoTokenizer  # Takes seconds to import.

    converted = AutoTokenizer.from_pretrained(
        folder, local_files_only=True, trust_remote_code=False
    )
    tokenizer: Tokenizer = converted.backend_tokenizer
    return tokenizer
