"""Opens a job's inputs: finds the files, tells their formats, and checks them before any work."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from modelyard.core.errors import ConfigError, excerpt
from modelyard.offline.inputs.formats import evident_format, named_format, text_format
from modelyard.offline.inputs.json_lines import open_json_lines
from modelyard.offline.inputs.lines import open_text
from modelyard.offline.inputs.locations import Location, expand
from modelyard.offline.inputs.plain_text import open_plain_text
from modelyard.offline.inputs.records import Reader, Record
from modelyard.offline.inputs.tables import open_table
from modelyard.offline.inputs.tfrecord import open_tfrecords


@dataclass(frozen=True)
class InputFile:
    """A checked file. It holds nothing open, so it can be pickled, and read any number of times."""

    _location: Location
    _reader: Reader

    @property
    def path(self) -> str:
        return self._location.path

    def fingerprint(self) -> str:
        """The SHA-256 of the file as it is stored now. Reads all of it."""
        with self._location.open_stored() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def records(self) -> Iterator[Record]:
        """Every record in order, bad ones too. A failing disk or network raises `ConfigError`."""
        return self._reader.records()


def open_inputs(
    patterns: Sequence[str],
    *,
    required_keys: Sequence[str],
    text_key: str = "inputs",
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> list[InputFile]:
    """The files that the paths, globs and URLs name: the patterns in order, each one's sorted.

    Every good record has `required_keys`, in that spelling. A plain text file's lines go under
    `text_key`. Raises `ConfigError` for a pattern without a match and a file that cannot be used.
    """
    asked_format = named_format(format) if format else None
    delimiter = _named_delimiter(delimiter) if delimiter else None

    def open_reader(location: Location) -> Reader:
        head = location.head()
        kind = asked_format or evident_format(location.path, head)
        if kind == "parquet":
            # Arrow is slow to import, and most jobs do not need it here.
            from modelyard.offline.inputs.parquet import open_parquet

            return open_parquet(location, required_keys)
        if kind == "tfrecord":
            return _with_its_keys(open_tfrecords(location, head, required_keys))
        text = open_text(location, head, encoding)
        if not asked_format and kind in (None, "text"):
            kind = "csv" if delimiter else text_format(text, kind, required_keys or [text_key])
        if kind == "jsonl":
            return _with_its_keys(open_json_lines(text, required_keys))
        if kind == "text":
            return open_plain_text(text, required_keys, text_key)
        return open_table(text, required_keys, text_key, "\t" if kind == "tsv" else ",", delimiter)

    return [InputFile(location, open_reader(location)) for location in expand(patterns)]


def _with_its_keys(reader: Reader) -> Reader:
    """If several records lack a key and none has it, the fault is in the options, not in them."""
    lacking: list[Record] = []
    for record in reader.records():
        if record.error is None:
            return reader
        if record.fields and len(lacking) < 2:
            lacking.append(record)
    if len(lacking) == 2:
        first = lacking[0]
        raise ConfigError(
            f"No record of {first.file} can be run. On line {first.line}, {first.error}. "
            "Name its fields with --inputs-key and --targets-key"
        )
    return reader


def _named_delimiter(name: str) -> str:
    delimiter = "\t" if name.lower() in ("tab", r"\t") else name
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ConfigError(f"--delimiter: expected one character or `tab`, got {excerpt(name)}")
    return delimiter
