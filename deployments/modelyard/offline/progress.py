"""The progress bar, on standard error."""

import sys
import threading
from typing import NoReturn

from tqdm import tqdm


class ProgressBar:
    """It appears with the first answers, so that start-up does not count against the rate."""

    def __init__(self, total: int, done_before: int, shown: bool) -> None:
        self._total = total
        self._done_before = done_before
        self._shown = shown
        self._bar: tqdm[NoReturn] | None = None
        self._lock = threading.Lock()

    def show(self, done_in_this_run: int) -> None:
        done = self._done_before + done_in_this_run
        with self._lock:
            if self._bar is not None:
                self._bar.update(max(0, done - self._bar.n))
            elif self._shown and done_in_this_run:
                self._bar = tqdm(
                    total=self._total,
                    initial=done,
                    unit=" records",
                    smoothing=0.05,
                    mininterval=0.2 if sys.stderr.isatty() else 10,
                )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
