"""How hard the generator itself worked, which tells whether the figures are its own."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_TICK_SECONDS = 0.05
# One event loop has one core.
_MOST_CPU = 0.8
# Timers are up to a millisecond late on an idle machine.
_LEAST_DELAY_SECONDS = 0.002
_MOST_DELAY_SHARE = 0.25


@dataclass
class Effort:
    cpu: float = 0.0
    """As a share of one core."""
    delay_seconds: float = 0.0
    """How long, on average, work that was ready waited for the generator to turn to it."""

    def why_it_is_the_limit(self, mean_latency: float) -> str | None:
        if self.cpu >= _MOST_CPU:
            return f"it used {self.cpu:.0%} of its one core"
        # This shows too when other processes keep it from a core, and its own use stays low.
        if self.delay_seconds > max(_LEAST_DELAY_SECONDS, _MOST_DELAY_SHARE * mean_latency):
            return f"it ran {1000 * self.delay_seconds:,.1f} ms late on average"
        return None


@contextmanager
def watching_effort(effort: Effort) -> Iterator[None]:
    """Fills `effort` in. For use within the event loop that sends."""
    loop, started, cpu = asyncio.get_running_loop(), time.perf_counter(), time.thread_time()
    ticks, late_seconds = 0, 0.0
    timer: asyncio.TimerHandle

    def count_ticks() -> None:
        """Those that a stall swallowed count too, each as late as it would have been."""
        nonlocal ticks, late_seconds
        now = time.perf_counter() - started
        while (due := (ticks + 1) * _TICK_SECONDS) <= now + 0.001:
            ticks, late_seconds = ticks + 1, late_seconds + max(0, now - due)

    def tick() -> None:
        nonlocal timer
        count_ticks()
        timer = loop.call_later(started + (ticks + 1) * _TICK_SECONDS - time.perf_counter(), tick)

    timer = loop.call_later(_TICK_SECONDS, tick)
    try:
        yield
    finally:
        timer.cancel()
        count_ticks()
        if seconds := time.perf_counter() - started:
            effort.cpu = (time.thread_time() - cpu) / seconds
        effort.delay_seconds = late_seconds / max(ticks, 1)
