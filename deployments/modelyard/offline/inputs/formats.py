"""Tells a file's format from its content and its name."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from modelyard.core.errors import ConfigError, excerpt
from modelyard.offline.inputs.headers import find_header
from modelyard.offline.inputs.json_lines import parse_object
from modelyard.offline.inputs.lines import TextFile
from modelyard.offline.inputs.tfrecord import starts_with_header

FORMATS = ("jsonl", "csv", "tsv", "text", "parquet", "tfrecord")

_BY_NAME = {name: name for name in FORMATS} | {
    "json": "jsonl",
    "ndjson": "jsonl",
    "tab": "tsv",
    "txt": "text",
    "pq": "parquet",
    "tfrecords": "tfrecord",
    "tfrec": "tfrecord",
}
_AFTER_EXTENSION = re.compile(r"(\.gz|\.gzip|[-_.]\d+(-of-\d+)?)+$")
_UNREADABLE = {
    rb"PK\x03\x04": "an Excel workbook or a zip archive. Save it as CSV, or unpack it",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed, but not with gzip. Unpack it",
    rb"(?s).{257}ustar[\0 ][0 ][0\0]": "a tar archive. Unpack it",
}


def named_format(name: str) -> str:
    """The format that `--format` names."""
    if found := _BY_NAME.get(name.lower()):
        return found
    raise ConfigError(f"--format: expected one of {', '.join(FORMATS)}, got {excerpt(name)}")


def evident_format(path: str, head: bytes) -> str | None:
    """The format that the first bytes prove, or else the one that the name claims."""
    if starts_with_header(head):
        return "tfrecord"
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    for signature, description in _UNREADABLE.items():
        if re.match(signature, head):
            raise ConfigError(f"{path} is {description}")
    name = _AFTER_EXTENSION.sub("", PurePosixPath(path).name.lower())
    return _BY_NAME.get(name.rpartition(".")[2]) if "." in name else None


def text_format(text: TextFile, claimed: str | None, keys: Sequence[str]) -> str:
    """The format of a `.txt` file, as Excel names its TSV, or of one with an unknown name."""
    first = next(text.filled_lines(), None)
    if first is None or _is_json_object(first[1]):
        return "jsonl"
    header = find_header(text, keys, "\t", None)
    if header and len(header.names) > 1 and header.has(keys) and not header.dialect.is_padded:
        return "tsv"
    if claimed:
        return claimed
    raise ConfigError(
        f"Cannot tell the format of {text.path}. Name it with --format: {', '.join(FORMATS)}"
    )


def _is_json_object(line: str) -> bool:
    try:
        return bool(parse_object(line))
    except ValueError:
        return False
