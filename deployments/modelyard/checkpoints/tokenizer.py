"""A checkpoint's own tokenizer, in the form that the engine takes."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.decoders import ByteLevel
from transformers import AutoTokenizer

from modelyard.core.errors import LoadError, summarize

# Byte-level BPE spells a printable byte as itself, and the others as U+0100 onwards.
_PRINTABLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(_OTHERS)
}
_NO_PREFIX = {"add_prefix_space": False, "prepend_scheme": "never"}


class CheckpointTokenizer:
    """Calls the Rust tokenizer directly: transformers' wrapper is not safe between threads."""

    _older_files = "vocab.json and merges.txt"

    def __init__(self, folder: Path, config: Any) -> None:
        remedy = f"Put tokenizer.json, or {self._older_files}, beside the weights."
        try:
            wrapper: Any = AutoTokenizer.from_pretrained(
                folder, config=config, local_files_only=True, trust_remote_code=False
            )
            self._backend = wrapper.backend_tokenizer
        except Exception as error:  # the Rust library raises plain Exception
            raise LoadError(f"Cannot read the tokenizer: {summarize(error)}", remedy) from error
        # Given no files, transformers makes a tokenizer that turns all text into nothing.
        if self._backend.get_vocab_size(with_added_tokens=False) <= len(wrapper.all_special_ids):
            raise LoadError(f"{folder} has no tokenizer", remedy)
        self._backend.no_truncation()
        self._backend.no_padding()
        self.wrapper = wrapper
        self._byte_level = isinstance(self._backend.decoder, ByteLevel)
        self.max_token_characters: int = max(map(len, self._backend.get_vocab()))
        self.start_token: int | None = wrapper.bos_token_id
        self.end_token: int | None = wrapper.eos_token_id
        # Any vocabulary can spell its own first token.
        is_added = self._backend.encode(f"a{self.decode([0])}").special_tokens_mask
        self._closing_tokens = is_added[::-1].index(0) if 0 in is_added else 0

    def encode(self, text: str, *, continuation: bool = False) -> list[int]:
        """Tokens that close every text are left off: after them a model starts another text."""
        if continuation:
            return list(self._continuing.encode(text, add_special_tokens=False).ids)
        tokens: list[int] = self._backend.encode(text).ids
        return tokens[: len(tokens) - self._closing_tokens]

    @cached_property
    def _continuing(self) -> Tokenizer:
        return _without_prefix_space(self._backend)

    def decode(self, tokens: Sequence[int], *, skip_special_tokens: bool = False) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens=skip_special_tokens))

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        added = self._backend.get_added_tokens_decoder()
        return {token.content: number for number, token in added.items() if token.special}

    def encode_as_written(self, text: str) -> list[int]:
        """Adds no start token: a chat template writes its own."""
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def encode_literally(self, text: str, markers: re.Pattern[str], escape: str = "") -> list[int]:
        """Only what `markers` matches is a special token. `escape` is taken out of the rest."""
        first, *rest = markers.split(text)
        tokens = self._literal.encode(first.replace(escape, ""), add_special_tokens=False).ids
        for marker, after in zip(rest[::2], rest[1::2], strict=True):
            tokens.append(self.special_tokens[marker])
            tokens += self._literal.encode(after.replace(escape, ""), add_special_tokens=False).ids
        return list(tokens)

    @cached_property
    def _literal(self) -> Tokenizer:
        twin = Tokenizer.from_str(self._continuing.to_str())
        twin.encode_special_tokens = True
        return twin

    @property
    def spells_any_byte(self) -> bool:
        return self._byte_level or self._backend.token_to_id("<0x00>") is not None

    def spell(self, token: int) -> bytes:
        """What it adds to a text, if the tokenizer `spells_any_byte`."""
        spelling: str = self._backend.id_to_token(token) or ""
        if self._byte_level:
            is_mapped = set(spelling) <= _BYTE_OF.keys()
            return bytes(map(_BYTE_OF.__getitem__, spelling)) if is_mapped else spelling.encode()
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", spelling):
            return bytes.fromhex(byte[1])
        return spelling.replace("▁", " ").encode()

    def label(self, token: int) -> str:
        spelling: str | None = self._backend.id_to_token(token)
        if spelling is None:
            return f"token_id:{token}"
        return label_bytes(self.spell(token)) if self._byte_level else spelling


def label_bytes(spelt: bytes) -> str:
    """Part of a character is written as OpenAI writes it: `bytes:\\xe2\\x80`."""
    text = spelt.decode(errors="replace")
    return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelt) if "\ufffd" in text else text


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of them, as one group."""
    ordered = sorted(texts, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, ordered)) or '(?!)'})")


def _without_prefix_space(backend: Tokenizer) -> Tokenizer:
    """The space that some tokenizers put before a text would make "ing" a word of its own."""
    parts = {"normalizer": backend.normalizer, "pre_tokenizer": backend.pre_tokenizer}
    saved = {name: part and json.loads(part.__getstate__()) for name, part in parts.items()}
    changed = {name: step and _unprefixed(step) for name, step in saved.items()}
    if changed == saved:
        return backend
    twin = Tokenizer.from_str(json.dumps(json.loads(backend.to_str()) | changed))
    twin.encode_special_tokens = backend.encode_special_tokens
    return twin


def _unprefixed(step: dict[str, Any]) -> dict[str, Any]:
    if step["type"] == "Prepend":
        return {"type": "Sequence", "normalizers": []}
    lists = step.keys() & {"normalizers", "pretokenizers"}
    inner = {key: list(map(_unprefixed, step[key])) for key in lists}
    return step | inner | {key: off for key, off in _NO_PREFIX.items() if key in step}
