"""Finds a table's header, and with it the delimiter."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from modelyard.offline.inputs.lines import Line, TextFile
from modelyard.offline.inputs.records import fold
from modelyard.offline.inputs.rows import Dialect, fit, read_rows, split_line

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 60
_MAX_TITLE_LINES = 20
_MAX_TITLE_LINES_LIKE_ROWS = 2
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    line: int
    text: str
    names: list[str]
    dialect: Dialect
    titles: list[Line]
    below: list[Line]

    def fitting_share(self) -> float:
        """The share of the sampled rows that have as many cells as the header."""
        width = len(self.names)
        rows = [fit(row.cells, width) for row in read_rows(iter(self.below), self.dialect, width)]
        return sum(len(cells) == width for cells in rows) / len(rows) if rows else 0.0

    def has(self, keys: Sequence[str]) -> bool:
        return {fold(key) for key in keys} <= {fold(name) for name in self.names}


def find_header(
    text: TextFile, keys: Sequence[str], usual: str, asked: str | None
) -> Header | None:
    """The row that names `keys`, or else the likeliest header. None if the file is blank."""
    sample = list(islice(text.filled_lines(), _SAMPLE_LINES))
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0][1])):
        asked, sample = asked or hint[1], sample[1:]
    candidates = list(_candidates(sample, asked or usual + _DELIMITERS.replace(usual, "")))
    if not candidates:
        return None
    if named := [header for header in candidates if header.has(keys)]:
        # A title may be the very word that names a column, so a table below it comes first.
        tables = (h for h in named if len(h.names) > 1 and (not h.titles or _heads_a_table(h)))
        return next(tables, named[0])
    first = max((h for h in candidates if h.line == candidates[0].line), key=_plausibility)
    tables = (header for header in candidates if _heads_a_table(header))
    return first if len(first.names) > 1 and _heads_a_table(first) else next(tables, first)


def _candidates(sample: list[Line], delimiters: str) -> Iterator[Header]:
    for position, (number, line, _) in enumerate(sample[: _MAX_TITLE_LINES + 1]):
        if not line.strip(f'{delimiters}" '):
            continue
        titles = [title for title in sample[:position] if title[1].strip(f'{delimiters}" ')]
        present = [delimiter for delimiter in delimiters if delimiter in line]
        for delimiter in present or delimiters[0]:
            pieces = line.rstrip(f"{delimiter} ").split(delimiter)[1:]
            is_padded = bool(pieces) and all(piece.startswith(" ") for piece in pieces)
            dialect = Dialect(delimiter, is_padded=is_padded)
            names = _names(line, dialect)
            header = Header(number, line, names, dialect, titles, sample[position + 1 :])
            if not _is_among_rows(header):
                yield header


def _is_among_rows(header: Header) -> bool:
    """Whether it is only a record that holds a column's name, with other records right above."""
    above = range(header.line - _MAX_TITLE_LINES_LIKE_ROWS - 1, header.line)
    widths = {number: len(_names(title, header.dialect)) for number, title, _ in header.titles}
    return all(widths.get(number) == len(header.names) for number in above)


def _names(line: str, dialect: Dialect) -> list[str]:
    names = [cell.strip() for cell in split_line(line, dialect)]
    while names and not names[-1]:
        names.pop()
    return names


def _heads_a_table(header: Header) -> bool:
    # Below a title, `a, b` is more likely a sentence than a header.
    is_sentence = header.dialect.is_padded and header.titles
    return len(header.names) > 1 and not is_sentence and header.fitting_share() > 0.5


def _plausibility(header: Header) -> tuple[bool, float]:
    return len(header.names) > 1, header.fitting_share()
