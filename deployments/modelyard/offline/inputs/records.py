"""The record that every format yields, and how its keys are matched to those asked for."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from modelyard.core.errors import excerpt

_LISTED_KEYS = 30


@dataclass(frozen=True, slots=True)
class Record:
    file: str
    line: int
    """From 1: the line on which it starts, or its number in a Parquet or TFRecord file."""
    fields: dict[str, Any]
    error: str | None = None
    """Why it could not be read. A bad record keeps its place among the others."""
    is_untyped: bool = field(default=False, compare=False)
    """Its format has only text, so `7` may be meant as a number or not."""


class Reader(Protocol):
    """A checked file of one format. It holds nothing open, so it can be pickled and read again."""

    def records(self) -> Iterator[Record]: ...


class KeyMismatch(ValueError):
    """A required key is missing, or several could be it."""


def fold(key: str) -> str:
    """The key without what people vary: letter case, padding, and the mark between words."""
    return re.sub(r"[\s_-]+", "_", key.strip().casefold())


def respell(keys: Collection[str], required: Sequence[str], noun: str) -> list[str]:
    """The keys in order, with each required one spelled as it was asked for."""
    spellings = {}
    for wanted in required:
        matches = [key for key in keys if key == wanted] or [
            key for key in keys if fold(key) == fold(wanted) and key not in required
        ]
        if len(matches) != 1:
            count = "more than one" if matches else "no"
            listed = ", ".join(excerpt(key) for key in list(keys)[:_LISTED_KEYS]) or "none"
            more = f" and {len(keys) - _LISTED_KEYS} more" if len(keys) > _LISTED_KEYS else ""
            raise KeyMismatch(f"{count} {noun} {wanted!r}; it has {listed}{more}")
        spellings[matches[0]] = wanted
    return [spellings.get(key, key) for key in keys]


def keyed_record(file: str, line: int, fields: dict[str, Any], required: Sequence[str]) -> Record:
    """A record of a format in which each record names its own keys."""
    if all(key in fields for key in required):
        return Record(file, line, fields)
    try:
        keys = respell(fields, required, "key")
    except KeyMismatch as mismatch:
        return Record(file, line, fields, f"the record has {mismatch}")
    return Record(file, line, dict(zip(keys, fields.values(), strict=True)))
