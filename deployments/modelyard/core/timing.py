"""How long a replica worked on a call. These are durations, since nodes' clocks differ."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")

Stages = tuple[float, float, float, int, int, str]
"""A `Stopwatch`'s fields in order. A named tuple would take several times as long to pickle."""


class Stopwatch:
    """For one call. Whatever is not counted here, the ingress takes for waiting."""

    def __init__(self, calls_together: int = 1, process: str = "") -> None:
        self.preprocess = self.compute = self.postprocess = 0.0
        self.batch_rows = 0
        """Of the largest batch that the call was in."""
        self.calls_together = calls_together
        """In the handle call that brought it."""
        self.process = process

    def preprocessing(self, function: Callable[..., Result], *arguments: Any) -> Result:
        started = time.monotonic()
        try:
            return function(*arguments)
        finally:
            self.preprocess += time.monotonic() - started

    def postprocessing(self, function: Callable[..., Result], *arguments: Any) -> Result:
        started = time.monotonic()
        try:
            return function(*arguments)
        finally:
            self.postprocess += time.monotonic() - started

    def add_batch(self, rows: int, preprocess: float, compute: float, postprocess: float) -> None:
        """The whole batch's seconds, and not a share: the call waited for all of it."""
        self.batch_rows = max(self.batch_rows, rows)
        self.preprocess += preprocess
        self.compute += compute
        self.postprocess += postprocess

    def read(self) -> Stages:
        seconds = self.preprocess, self.compute, self.postprocess
        return *seconds, self.batch_rows, self.calls_together, self.process


class HookClock(threading.local):
    """This thread's seconds in a user's hooks, which run inside a runtime's `predict`."""

    preprocess = postprocess = 0.0

    @contextmanager
    def timing(self, hook: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            setattr(self, hook, getattr(self, hook) + time.monotonic() - started)


HOOK_CLOCK = HookClock()
