"""Reads the small text files that sit beside a model, however an editor saved them."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from modelyard.core.errors import LoadError, summarize


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise LoadError(
            f"Cannot read {path.name}: {error.strerror}", f"Put a readable copy in {path.parent}."
        ) from error
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise LoadError(
            f"{path.name} is neither UTF-8 nor UTF-16 (see byte {error.start})", "Save it as UTF-8."
        ) from error
    if "\0" in text:
        raise LoadError(f"{path.name} holds zero bytes, so it is not text", "Save it as UTF-8.")
    return text


def read_lines(path: Path) -> list[str]:
    """The lines, less blank ones at the end. Others stay, since a line's number is its id."""
    # str.splitlines would also break at characters that can be tokens, such as U+2028.
    lines = re.split(r"\r\n|\r|\n", read_text(path))
    while lines and not lines[-1].strip(" \t"):
        lines.pop()
    return lines


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise LoadError(
            f"{path.name} is not valid JSON ({summarize(error)})",
            "Correct it, or copy it again if it was cut short.",
        ) from error
