"""Naming a version of a model."""

from collections.abc import Iterable, Mapping

from modelyard.core.errors import InvalidRequest, NotFound, excerpt

ONLY_VERSION = 1
"""The number of a source that is not a folder of versions."""


def version_choice(text: str) -> int | str | None:
    """A number, a label, or None for the default."""
    return int(text) if text.isdecimal() and len(text) < 19 else text or None


def resolve_label(model: str, labels: Mapping[str, int], choice: int | str) -> int:
    if isinstance(choice, int):
        return choice
    if choice not in labels:
        known = ", ".join(labels) or "none"
        raise InvalidRequest(f"Model {model!r} has no label {excerpt(choice)}. It has: {known}.")
    return labels[choice]


def unknown_version(model: str, number: int, known: Iterable[int]) -> NotFound:
    listed = ", ".join(map(str, known)) or "none"
    return NotFound(f"Model {model!r} has no version {number}. It serves: {listed}.")
