"""Turns a count of bytes into a few words of progress."""

import time

from modelyard.core.contracts import Progress

_REPORT_SECONDS = 1.0


class Meter:
    """Reports at the start, at the end, and about once a second between them."""

    def __init__(self, activity: str, total_bytes: int | None, progress: Progress) -> None:
        self._activity = activity
        self._total_bytes = total_bytes
        self._progress = progress
        self._done_bytes = 0
        self._report()

    def add(self, count: int) -> None:
        self._done_bytes += count
        is_due = time.monotonic() - self._reported_at >= _REPORT_SECONDS
        if is_due or self._done_bytes == self._total_bytes:
            self._report()

    def _report(self) -> None:
        self._reported_at = time.monotonic()
        if self._total_bytes:
            percent = min(100, 100 * self._done_bytes // self._total_bytes)
            self._progress(f"{self._activity} {percent}% of {format_size(self._total_bytes)}")
        elif self._done_bytes:
            self._progress(f"{self._activity} {format_size(self._done_bytes)}")
        else:
            self._progress(self._activity)


def format_size(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"
