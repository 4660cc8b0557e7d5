"""CSV and TSV: a header, then a record a row. Every cell stays text."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

from modelyard.core.errors import ConfigError, excerpt
from modelyard.offline.inputs.headers import Header, find_header
from modelyard.offline.inputs.lines import TextFile
from modelyard.offline.inputs.records import KeyMismatch, Record, respell
from modelyard.offline.inputs.rows import Dialect, Row, fit, read_rows

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?")
_ENOUGH_QUOTED_CELLS = 1000


@dataclass(frozen=True)
class Table:
    text: TextFile
    dialect: Dialect
    header_line: int
    header: list[str]
    """As the file spells it."""
    keys: list[str]

    def records(self) -> Iterator[Record]:
        path, width, has_warned = self.text.path, len(self.keys), False
        for row in self.rows():
            if row.error:
                yield Record(path, row.line, {}, row.error)
                continue
            cells = fit(row.cells, width)
            # Files that were joined repeat their header.
            if not "".join(cells).strip() or (width > 1 and cells == self.header):
                continue
            if width == 1 and not row.quoted:
                cells = [self.dialect.delimiter.join(cells)]
            if row.may_be_several and not has_warned:
                has_warned = True
                logger.warning(
                    "%s, line %d: quotes join several lines into one record. "
                    "If they are separate records, remove the quotes",
                    path,
                    row.line,
                )
            if len(cells) == width:
                fields = dict(zip(self.keys, cells, strict=True))
                yield Record(path, row.line, fields, is_untyped=True)
            else:
                yield Record(path, row.line, {}, self._describe_width(len(cells)))

    def rows(self) -> Iterator[Row]:
        lines = dropwhile(lambda line: line[0] <= self.header_line, self.text.lines())
        return read_rows(lines, self.dialect, len(self.keys))

    def _describe_width(self, count: int) -> str:
        cause = f"the row has {count} cell{'s' * (count != 1)} and the header has {len(self.keys)}"
        if count < len(self.keys):
            return cause
        return f"{cause}; a cell that holds {self.dialect.delimiter!r} must be in quotes"


def open_table(
    text: TextFile, required: Sequence[str], text_key: str, usual: str, asked: str | None
) -> Table:
    """`usual` is the format's own delimiter, and `asked` the user's."""
    header = find_header(text, required or [text_key], usual, asked)
    if header is None:
        return Table(text, Dialect(usual), 0, [], [])
    table = Table(text, header.dialect, header.line, header.names, _keys(text, header, required))
    if header.titles:
        logger.warning(
            "%s: the header is on line %d, and the lines above it are skipped, from %s",
            text.path,
            header.line,
            excerpt(header.titles[0][1]),
        )
    if header.dialect.delimiter == "\t" and '"' not in header.text and not _has_quoting(table):
        return replace(table, dialect=replace(table.dialect, has_quoting=False))
    if len(table.keys) == 1 and header.dialect.delimiter not in header.text:
        # With no other column, nothing delimits: a line never holds a newline.
        return replace(table, dialect=Dialect("\n"))
    return table


def _keys(text: TextFile, header: Header, required: Sequence[str]) -> list[str]:
    where = f"{text.path}: the header on line {header.line}"
    if fault := next(fault for number, _, fault in text.lines() if number == header.line):
        raise ConfigError(f"{where} cannot be read: {fault}")
    try:
        names = respell(header.names, required, "column")
    except KeyMismatch as mismatch:
        raise ConfigError(
            f"{where} has {mismatch}. Check the column's name and --delimiter; "
            "for lines of text with no header, use --format text"
        ) from mismatch
    if not required and all(_NUMBER.fullmatch(name) for name in names):
        raise ConfigError(f"{where} holds only numbers. Add a row that names the columns")
    keys: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        key = name or f"column_{position}"
        while key in keys or (key != name and key in names):
            key = f"{key}_{position}"
        keys[key] = None
    return list(keys)


def _has_quoting(table: Table) -> bool:
    """Whether a TSV's quotes are a CSV writer's, rather than part of its sentences.

    A writer quotes the cells that need it, and leaves no quote bare. Excel also quotes for a comma.
    """
    needed = literal = for_a_comma = 0
    has_bare_comma = False
    for row in table.rows():
        literal += not row.cells
        for position, cell in enumerate(row.cells):
            if position not in row.quoted:
                literal += '"' in cell
                has_bare_comma = has_bare_comma or "," in cell
            elif not cell or any(mark in cell for mark in '"\t\n'):
                needed += 1
            elif "," in cell:
                for_a_comma += 1
            else:
                literal += 1
        if needed + literal + for_a_comma >= _ENOUGH_QUOTED_CELLS:
            break
    return needed + (0 if has_bare_comma else for_a_comma) > literal
