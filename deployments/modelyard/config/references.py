"""`${step.field.0}` inside a pipeline's values. A reference is looked up, never evaluated."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from modelyard.config.mistakes import Location
from modelyard.core.errors import InvalidRequest

Reference = tuple[str, ...]

_REFERENCE = re.compile(r"\$\$\{|\$\{([^}]*)\}")  # `$${` is a literal `${`


def references_in(value: object) -> Iterator[tuple[Location, Reference]]:
    for where, text in _texts_in(value):
        for match in _REFERENCE.finditer(text):
            if match[1] is not None:
                yield where, tuple(match[1].split("."))


def unclosed_references_in(value: object) -> Iterator[Location]:
    return (where for where, text in _texts_in(value) if "${" in _REFERENCE.sub(" ", text))


def _texts_in(value: object, where: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        yield where, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts_in(item, (*where, key))


def fill(value: object, known: Mapping[str, Any]) -> Any:
    """A string that is one reference becomes its value; within other text, it is written out.

    What is filled in is not read again, so a `${` in a user's text stays text.
    """
    if isinstance(value, dict):
        return {key: fill(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, known) for item in value]
    if not isinstance(value, str):
        return value
    if (whole := _REFERENCE.fullmatch(value)) and whole[1] is not None:
        return _look_up(whole[1], known)
    return _REFERENCE.sub(lambda m: "${" if m[1] is None else _text(_look_up(m[1], known)), value)


def _look_up(reference: str, known: Mapping[str, Any]) -> Any:
    source, *path = reference.split(".")
    value = known[source]
    if value is None:  # a skipped step
        return None
    for part in path:
        is_sequence = isinstance(value, list) or getattr(value, "ndim", 0) > 0
        if isinstance(value, dict) and part in value:
            value = value[part]
        elif is_sequence and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        else:
            raise InvalidRequest(f"${{{reference}}}: there is no {part!r} in it")
    return value.item() if isinstance(value, np.generic) else value


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.ndarray):
        return _text(value.tolist())
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=_text)
