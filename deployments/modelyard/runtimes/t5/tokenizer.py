"""T5's two kinds of vocabulary. Every text ends with the end token; special tokens have no text."""

import re
from collections.abc import Sequence
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from transformers import T5Config

from modelyard.core.errors import LoadError, summarize
from modelyard.generation.contract import Tokenizer
from modelyard.runtimes.jax_common.tokenizer import CheckpointTokenizer
from modelyard.runtimes.t5.config import Config

_SENTINELS = 100
_SENTINEL = re.compile(r"<extra_id_([1-9]?[0-9])>")
_ROWS_MULTIPLE = 128
_REMEDY = "Set vocabulary to the SentencePiece model that the checkpoint was trained with."


class FolderTokenizer(CheckpointTokenizer):
    _older_files = "spiece.model"

    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(folder, T5Config())
        end = self._backend.token_to_id("</s>")
        _check_match("The tokenizer", self._backend.get_vocab_size(), end, config)

    def encode(self, text: str, *, continuation: bool = False) -> list[int]:
        return super().encode(text)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens=True))


class SentencePieceTokenizer:
    """Sentinels, `<extra_id_N>`, count down from just past the pieces if the model has room."""

    start_token: int | None = None

    def __init__(self, file: Path, config: Config) -> None:
        try:
            self._processor = SentencePieceProcessor(model_file=str(file))
        except (OSError, RuntimeError, ValueError) as error:
            raise LoadError(f"Cannot read {file.name}: {summarize(error)}", _REMEDY) from error
        self._size = self._processor.get_piece_size()
        _check_match(file.name, self._size, self._processor.eos_id(), config)
        self._end = config.eos_token_id
        self.pieces: list[str] = self._processor.id_to_piece(list(range(self._size)))
        self._spellings = [self._spell(token) for token in range(self._size)]
        if config.vocab_size >= self._size + _SENTINELS and "▁<extra_id_0>" not in self.pieces:
            self.pieces += [f"<extra_id_{number}>" for number in reversed(range(_SENTINELS))]
        self.max_token_characters = max(map(len, self.pieces))

    def encode(self, text: str, *, continuation: bool = False) -> list[int]:
        parts = _SENTINEL.split(text) if len(self.pieces) > self._size else [text]
        tokens = list(self._processor.encode(parts[0]))
        for number, after in zip(parts[1::2], parts[2::2], strict=True):
            tokens += [len(self.pieces) - 1 - int(number), *self._processor.encode(after)]
        return [*tokens, self._end]

    def decode(self, tokens: Sequence[int]) -> str:
        spelt = b"".join(self._spellings[token] for token in tokens if token < self._size)
        return spelt.decode(errors="replace").removeprefix(" ")

    def label(self, token: int) -> str:
        return self.pieces[token] if token < len(self.pieces) else f"token_id:{token}"

    def _spell(self, token: int) -> bytes:
        """SentencePiece's own decoder drops every leading space, and transformers only one."""
        if self._processor.is_control(token) or self._processor.is_unknown(token):
            return b""
        if self._processor.is_byte(token):
            return bytes.fromhex(self.pieces[token][3:5])  # as in <0xE2>
        return self.pieces[token].replace("▁", " ").encode()


def choose_tokenizer(folder: Path, vocabulary: Path | None, config: Config) -> Tokenizer:
    """The folder's own, unless a `vocabulary` is named."""
    own = folder / "spiece.model"
    if vocabulary is not None:
        named = SentencePieceTokenizer(vocabulary, config)
        if own.is_file() and SentencePieceTokenizer(own, config).pieces != named.pieces:
            raise LoadError(f"{vocabulary.name} differs from the model's own {own.name}", _REMEDY)
        return named
    if (folder / "config.json").is_file():
        return FolderTokenizer(folder, config)
    if own.is_file():
        return SentencePieceTokenizer(own, config)
    raise LoadError("A T5X checkpoint holds no vocabulary", _REMEDY)


def _check_match(name: str, size: int, end: int | None, config: Config) -> None:
    """An embedding has a row for each piece and sentinel, rounded up to a multiple of 128."""
    if not 0 <= config.vocab_size - size < _SENTINELS + _ROWS_MULTIPLE:
        cause = f"it has {size} pieces, and the model has {config.vocab_size}"
    elif end != config.eos_token_id:
        cause = f"its end token is {end}, and the model's is {config.eos_token_id}"
    else:
        return
    raise LoadError(f"{name} does not match the model's vocabulary: {cause}", _REMEDY)
