"""Whether the live requests leave room for a copy."""

import math
import time
from functools import cache

import psutil

# A batch's requests end together, so a busy model often has none open just then.
RECENT_SECONDS = 0.25
# However small its batches are, a model is not overloaded by fewer.
LEAST_FULL_REQUESTS = 4
# With no core to spare, copies take this share of the time, so that a busy model is still judged.
BUSY_SHARE = 0.02
# A request that is sent again must not meet the same end, if a copy crashed its first replica.
AFTER_CRASH_SECONDS = 60.0
_LEAST_IDLE_CORES = 0.25
_CPU_READING_SECONDS = 0.5


class IdleCores:
    """Of those that this process may run on. A cgroup's quota is not seen."""

    def __init__(self) -> None:
        self._read_at, self._seconds = time.monotonic(), _idle_seconds()
        self._cores = math.inf

    def __call__(self) -> float:
        if (elapsed := time.monotonic() - self._read_at) >= _CPU_READING_SECONDS:
            seconds = _idle_seconds()
            self._cores = (seconds - self._seconds) / elapsed
            self._read_at, self._seconds = time.monotonic(), seconds
        return self._cores


def _idle_seconds() -> float:
    own = set(getattr(psutil.Process(), "cpu_affinity", list)())  # macOS has none.
    every = psutil.cpu_times(percpu=True)
    cores = [times for core, times in enumerate(every) if core in own] or every
    return float(sum(times.idle + getattr(times, "iowait", 0) for times in cores))


@cache
def idle_cores() -> IdleCores:
    """One for all the models of a pool."""
    return IdleCores()


class Pressure:
    """Used on one event loop."""

    def __init__(self, batch_size: int) -> None:
        self._full_requests = max(batch_size, LEAST_FULL_REQUESTS)
        self._idle_cores = idle_cores()
        self._open_requests = 0
        self._overlap_until = self._closed_until = self._resting_until = -math.inf

    def count(self, change: int) -> bool:
        """Told as a live request begins and ends. Says whether the model is overloaded."""
        most = max(self._open_requests, self._open_requests + change)
        self._open_requests += change
        if most > 1:
            self._overlap_until = time.monotonic() + RECENT_SECONDS
        if is_full := most >= self._full_requests:
            self._closed_until = max(self._closed_until, self._overlap_until)
        return is_full

    def note_crash(self) -> None:
        self._closed_until = time.monotonic() + AFTER_CRASH_SECONDS

    def note_copy(self, seconds: float) -> None:
        self._resting_until = time.monotonic() + seconds / BUSY_SHARE

    def has_room(self) -> bool:
        now = time.monotonic()
        if now < self._closed_until or self._open_requests >= self._full_requests:
            return False
        is_busy = self._idle_cores() < _LEAST_IDLE_CORES
        have_overlapped = now < self._overlap_until or self._open_requests > 1
        return not (is_busy and have_overlapped and now < self._resting_until)
