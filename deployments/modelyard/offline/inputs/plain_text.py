"""Plain text: a record a line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from modelyard.core.errors import ConfigError
from modelyard.offline.inputs.lines import TextFile
from modelyard.offline.inputs.records import Record


@dataclass(frozen=True)
class PlainText:
    text: TextFile
    key: str

    def records(self) -> Iterator[Record]:
        path = self.text.path
        for number, line, fault in self.text.filled_lines():
            yield Record(path, number, {} if fault else {self.key: line}, fault)


def open_plain_text(text: TextFile, required: Sequence[str], key: str) -> PlainText:
    if others := [name for name in required if name != key]:
        raise ConfigError(
            f"{text.path} is plain text, whose lines give {key!r} but no {others[0]!r}. "
            "Use JSON Lines or a table with a header; if it is one, say which with --format"
        )
    return PlainText(text, key)
