"""T5's two kinds of vocabulary. Every text ends with the end token; special tokens are skipped."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from transformers import T5Config

from modelyard.checkpoints.t5.config import Config
from modelyard.checkpoints.tokenizer import CheckpointTokenizer
from modelyard.checkpoints.unused import Warn, listed, log_warning
from modelyard.core.errors import LoadError, summarize
from modelyard.generation.contract import Tokenizer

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
        """Both an input and a target are whole texts, so they keep their end token."""
        return list(self._backend.encode(text).ids)

    def decode(self, tokens: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        return super().decode(tokens, skip_special_tokens=skip_special_tokens)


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

    def decode(self, tokens: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        def spell(token: int) -> bytes:
            spelling = self._spellings[token] if token < self._size else b""
            is_shown = not skip_special_tokens and token < len(self.pieces)
            return spelling or (self.pieces[token].encode() if is_shown else b"")

        return b"".join(map(spell, tokens)).decode(errors="replace").removeprefix(" ")

    def label(self, token: int) -> str:
        return self.pieces[token] if token < len(self.pieces) else f"token_id:{token}"

    def _spell(self, token: int) -> bytes:
        """SentencePiece's own decoder drops every leading space, and transformers only one."""
        if self._processor.is_control(token) or self._processor.is_unknown(token):
            return b""
        if self._processor.is_byte(token):
            return bytes.fromhex(self.pieces[token][3:5])  # as in <0xE2>
        return self.pieces[token].replace("▁", " ").encode()


def choose_tokenizer(
    folder: Path, vocabulary: Path | None, config: Config, warn: Warn = log_warning
) -> Tokenizer:
    """The folder's own, unless a `vocabulary` is named."""
    own = folder / "spiece.model"
    if vocabulary is not None:
        named = SentencePieceTokenizer(vocabulary, config)
        if own.is_file() and SentencePieceTokenizer(own, config).pieces != named.pieces:
            raise LoadError(f"{vocabulary.name} differs from the model's own {own.name}", _REMEDY)
        if lost := sorted(_added_tokens(folder) - {*named.pieces}):
            warn(
                f"{vocabulary.name} lacks tokens that the model's own tokenizer adds: "
                f"{listed(lost)}. Leave `vocabulary` out to use them."
            )
        return named
    if (folder / "config.json").is_file():
        return FolderTokenizer(folder, config)
    if own.is_file():
        return SentencePieceTokenizer(own, config)
    raise LoadError("A T5X checkpoint holds no vocabulary", _REMEDY)


def _added_tokens(folder: Path) -> set[str]:
    """Other than sentinels. The model loads without these files, so a damaged one is no fault."""
    tokens: set[str] = set()
    with suppress(OSError, ValueError, TypeError):
        tokens.update(json.loads((folder / "added_tokens.json").read_bytes()))
    with suppress(OSError, ValueError, TypeError, KeyError):
        added = json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]
        tokens.update(token["content"] for token in added)
    return {token for token in tokens if not _SENTINEL.fullmatch(token)}


def _check_match(name: str, size: int, end: int | None, config: Config) -> None:
    """An embedding has a row for each piece and sentinel, rounded up to a multiple of 128."""
    if not 0 <= config.vocab_size - size < _SENTINELS + _ROWS_MULTIPLE:
        cause = f"it has {size} pieces, and the model has {config.vocab_size}"
    elif end != config.eos_token_id:
        cause = f"its end token is {end}, and the model's is {config.eos_token_id}"
    else:
        return
    raise LoadError(f"{name} does not match the model's vocabulary: {cause}", _REMEDY)
