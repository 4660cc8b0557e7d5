"""Lines -> rows of cells.

The `csv` module cannot go back. After a stray quote it reads on, and the records that it passes
become part of one cell; here they are read again as records. It also limits a cell's length,
through a setting that the whole process shares.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from modelyard.offline.inputs.lines import Line

# How far the end of a quoted cell is looked for. They bound the memory that a stray quote costs.
MAX_ROW_LINES = 100_000
MAX_ROW_CHARACTERS = 32 << 20

_INSIDE_QUOTES = re.compile(r'(?:[^"]++|"")*+')
_SPACES = re.compile(" *")
_REMEDY = 'close it, or write a quote that is part of the text as "" inside a quoted cell'


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    has_quoting: bool = True
    is_padded: bool = False
    """Whether spaces follow each delimiter, and so are not part of the cell."""


class Row(NamedTuple):
    line: int
    cells: list[str]
    error: str | None = None
    quoted: tuple[int, ...] = ()
    """The positions of the cells that were in quotes."""
    may_be_several: bool = False
    """Whether it spans lines that would also pass for records of their own."""


@dataclass
class _PartialRow:
    cells: list[str] = field(default_factory=list)
    quoted: list[int] = field(default_factory=list)
    open_cell: list[str] = field(default_factory=list)
    """The lines so far of a quoted cell that has not ended."""

    def add(self, line: str, dialect: Dialect) -> bool:
        """Take the next line. False if it cannot be the rest of the open cell."""
        start = 0
        while start <= len(line):
            if dialect.is_padded and not self.open_cell:
                start = _end_of(_SPACES, line, start)
            if self.open_cell or line.startswith('"', start):
                inside = start if self.open_cell else start + 1
                quote = _end_of(_INSIDE_QUOTES, line, inside)
                if quote == len(line):
                    self.open_cell.append(line[inside:])
                    return True
                end = _next_delimiter(line, quote + 1, dialect)
                if not line[quote + 1 : end].strip(" "):
                    self.quoted.append(len(self.cells))
                    text = "\n".join([*self.open_cell, line[inside:quote]])
                    self.cells.append(text.replace('""', '"'))
                    self.open_cell, start = [], end + 1
                    continue
                if self.open_cell:
                    return False
                # As in `"Hello" she said`: the quotes are part of the text.
            end = _next_delimiter(line, start, dialect)
            self.cells.append(line[start:end])
            start = end + 1
        return True


def split_line(line: str, dialect: Dialect) -> list[str]:
    """One line's cells, whatever the lines around it hold."""
    row = _PartialRow()
    row.add(line, dialect)
    return line.split(dialect.delimiter) if row.open_cell else row.cells


def fit(cells: list[str], width: int) -> list[str]:
    """The cells without the empty ones that a spreadsheet adds past the last column."""
    return cells[:width] if len(cells) > width and not "".join(cells[width:]).strip() else cells


def read_rows(lines: Iterator[Line], dialect: Dialect, width: int) -> Iterator[Row]:
    """The rows of a table that has `width` columns. Their own widths are the caller's to check."""
    unread: deque[Line] = deque()

    def next_line() -> Line | None:
        return unread.popleft() if unread else next(lines, None)

    while first := next_line():
        number, line, fault = first
        if not (dialect.has_quoting and '"' in line):
            cells = line.split(dialect.delimiter)
            yield Row(number, [c.lstrip(" ") for c in cells] if dialect.is_padded else cells, fault)
            continue
        row, span, size = _PartialRow(), [first], 0
        row.add(line, dialect)
        while row.open_cell and len(row.cells) < width and (following := next_line()):
            span.append(following)
            size += len(following[1])
            is_too_long = len(span) > MAX_ROW_LINES or size > MAX_ROW_CHARACTERS
            if is_too_long or not row.add(following[1], dialect):
                break
        if len(span) == 1 and not row.open_cell:
            yield Row(number, row.cells, fault, tuple(row.quoted))
            continue
        joined = _join(row, span, dialect, width)
        if joined is None:
            unread.extendleft(reversed(span[1:]))
        yield joined or Row(number, [], fault or f"a quote is not closed on this line; {_REMEDY}")


def _join(row: _PartialRow, span: list[Line], dialect: Dialect, width: int) -> Row | None:
    """The row that spans these lines, or None if the quote that joins them is a stray one."""
    if row.open_cell or len(fit(row.cells, width)) != width:
        return None
    # Two stray quotes can pair up into valid CSV. The lines between them give them away.
    apart = [fit(line.split(dialect.delimiter), width) for _, line, _ in span if line.strip()]
    may_be_several = width == 1 or all(len(cells) == width for cells in apart)
    if may_be_several and width > 1 and _are_alike(apart, dialect):
        return None
    fault = next((fault for _, _, fault in span if fault), None)
    return Row(span[0][0], row.cells, fault, tuple(row.quoted), may_be_several)


def _are_alike(rows: list[list[str]], dialect: Dialect) -> bool:
    """Whether these have numbers in the same columns, and were not split at a sentence's commas."""
    if not dialect.is_padded and any(cell.startswith(" ") for row in rows for cell in row[1:]):
        return False
    return len({tuple(cell.strip().isdigit() for cell in row) for row in rows}) == 1


def _end_of(pattern: re.Pattern[str], line: str, start: int) -> int:
    match = pattern.match(line, start)
    return match.end() if match else start


def _next_delimiter(line: str, start: int, dialect: Dialect) -> int:
    found = line.find(dialect.delimiter, start)
    return len(line) if found < 0 else found
