"""Lays texts end to end in rows of a few shapes, so that little work goes to padding."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from modelyard.backends.xla.rows import bucket_for

# Attention costs the square of a row's width, so short texts share narrow rows.
_SHARED_WIDTH = 64
_CPU_WIDTHS = (16, 32, _SHARED_WIDTH, 96, 128, 192)
_CPU_ROWS = (1, 2, 4, 8)
_GPU_ROWS = (1, 8, 32)
_GPU_MAX_TOKENS = 1 << 14


class Span(NamedTuple):
    text: int
    start: int
    """In the block's tokens, counted row after row."""
    length: int


class Block(NamedTuple):
    """One run of the encoder."""

    rows: int
    width: int
    spans: list[Span]


@dataclass
class _Row:
    width: int
    used: int = 0
    spans: list[Span] = field(default_factory=list)


@dataclass(frozen=True)
class Packer:
    row_counts: Mapping[int, tuple[int, ...]]
    """For each width, the numbers of rows that are compiled. Both are in rising order."""
    pads_rows: bool
    """An accelerator prefers one padded run to several exact ones. A CPU pays for each token."""

    @classmethod
    def for_device(cls, max_tokens: int, *, is_cpu: bool) -> Self:
        widths = list(_CPU_WIDTHS) if is_cpu else [_SHARED_WIDTH]
        while widths[-1] < max_tokens:
            widths.append(1 << widths[-1].bit_length())
        widest = max(max_tokens, _SHARED_WIDTH)
        widths = sorted({min(width, widest) for width in widths})
        if is_cpu:
            return cls({w: _CPU_ROWS if w == _SHARED_WIDTH else (1,) for w in widths}, False)
        fitting = {w: tuple(n for n in _GPU_ROWS if n * w <= _GPU_MAX_TOKENS) for w in widths}
        return cls({width: counts or (1,) for width, counts in fitting.items()}, True)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(rows, width) for width, counts in self.row_counts.items() for rows in counts]

    def pack(self, lengths: Sequence[int]) -> Iterator[Block]:
        by_width = defaultdict(list)
        for row in self._fill_rows(lengths):
            by_width[bucket_for(row.used, self.row_counts)].append(row)
        for width, rows in by_width.items():
            while rows:
                count = self._row_count(width, len(rows))
                spans = [
                    span._replace(start=index * width + span.start)
                    for index, row in enumerate(rows[:count])
                    for span in row.spans
                ]
                yield Block(count, width, spans)
                del rows[:count]

    def _fill_rows(self, lengths: Sequence[int]) -> list[_Row]:
        """First fit, longest first."""
        rows: list[_Row] = []
        for text, length in sorted(enumerate(lengths), key=lambda item: -item[1]):
            row = next((row for row in rows if row.used + length <= row.width), None)
            if row is None:
                rows.append(row := _Row(bucket_for(max(length, _SHARED_WIDTH), self.row_counts)))
            row.spans.append(Span(text, row.used, length))
            row.used += length
        return rows

    def _row_count(self, width: int, waiting: int) -> int:
        counts = self.row_counts[width]
        if self.pads_rows:
            return bucket_for(min(waiting, counts[-1]), counts)
        return max(count for count in counts if count <= waiting)
