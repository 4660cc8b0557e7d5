"""A pool's worker processes. One takes new models; those before it only finish with theirs."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from modelyard.core.errors import ModelyardError
from modelyard.hosting.pool.failures import mebibytes
from modelyard.hosting.pool.process import WorkerDied, WorkerProcess
from modelyard.hosting.pool.residents import Resident, Residents
from modelyard.telemetry import metrics

logger = logging.getLogger(__name__)

# Beyond `max_memory`, for requests' buffers, a framework's threads, and garbage between sweeps.
ALLOWANCE_BYTES = 64 * 2**20
# Of `max_memory`. A worker that holds more than this, which no model accounts for, is replaced.
MOST_UNEXPLAINED = 0.25


class Workers:
    def __init__(
        self, pool: str, module: str, max_memory: int, on_death: Callable[[WorkerProcess], None]
    ) -> None:
        """`on_death` is told of one that was still needed."""
        self.residents = Residents(self._unload)
        self.living: list[WorkerProcess] = []
        self.changing = asyncio.Lock()
        """Held to load a model, or to judge the current worker's memory."""
        self.unloads: set[asyncio.Task[Any]] = set()
        """Of models that no longer count, though their memory is not yet free."""
        self.last_replacement: str | None = None
        self._pool, self._module, self._max_memory = pool, module, max_memory
        self._on_death = on_death
        self._current: WorkerProcess | None = None
        self._unexplained_bytes = self._last_reading = 0
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def current(self) -> WorkerProcess:
        if self._current is None:
            self._current = WorkerProcess(self._module, self._died)
            self.living.append(self._current)
            self._unexplained_bytes = self._last_reading = 0
        return self._current

    @property
    def room_bytes(self) -> int:
        return self._max_memory - self._unexplained_bytes

    def evict(self, needed_bytes: int = 0, spared: str | None = None) -> bool:
        """Idle models, until there is room. Says whether any went. The last one used stays."""
        spared = spared or next(reversed(self.residents.serving), "")
        if count := self.residents.evict_idle(self.room_bytes - needed_bytes, spared):
            metrics.POOL_EVICTIONS.labels(self._pool).inc(count)
        return bool(count)

    def note_usage(self, worker: WorkerProcess, used_bytes: int) -> bool:
        """Says whether `tidy` is due."""
        if worker is not self._current:
            return False
        if used_bytes > self._max_memory + ALLOWANCE_BYTES:
            return True
        self._last_reading = self._unexplained(worker, used_bytes)
        self._unexplained_bytes = min(self._unexplained_bytes, self._last_reading)
        return False

    async def tidy(self) -> None:
        """What a sweep does not give back leaves less room, until the worker is replaced."""
        async with self.changing:
            worker = self.current
            reading = self._unexplained(worker, await worker.call("sweep"))
            # One reading alone may have caught a large request.
            self._unexplained_bytes, self._last_reading = min(reading, self._last_reading), reading
            if self._unexplained_bytes > MOST_UNEXPLAINED * self._max_memory:
                held = mebibytes(reading + ALLOWANCE_BYTES)
                self._replace(worker, f"it held {held} that no loaded model accounts for")
            else:
                self.evict()

    async def replace(self, worker: WorkerProcess, reason: str) -> None:
        async with self.changing:
            self._replace(worker, reason)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        # In a context of its own, or it would be logged and cancelled as the request that began it.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        while self.living:
            self.living.pop().kill()

    def _unexplained(self, worker: WorkerProcess, used_bytes: int) -> int:
        known = sum(one.status.bytes for one in self.residents if one.worker is worker)
        return max(used_bytes - known - ALLOWANCE_BYTES, 0)

    def _replace(self, worker: WorkerProcess, reason: str) -> None:
        if worker is self._current:
            when = time.strftime("%H:%M:%S UTC", time.gmtime())
            self.last_replacement = f"Its worker process was replaced at {when}, since {reason}."
            logger.warning("%s: %s", self._pool, self.last_replacement)
            metrics.POOL_RESTARTS.labels(self._pool, "replaced").inc()
            self._current = None
            self.spawn(self._hand_over(worker, self.current))

    async def _hand_over(self, old: WorkerProcess, new: WorkerProcess) -> None:
        """The old one answers while the new one imports its frameworks. State stays where it is."""
        try:
            for kind in {one.order.config.type for one in self.residents if one.worker is old}:
                await new.call("prepare", kind)
        finally:
            for resident in self.residents.evictable():
                if resident.worker is old:
                    self.residents.retire(resident)
            self._end_if_unused(old)

    def _unload(self, resident: Resident) -> None:
        if not self._end_if_unused(resident.worker):
            self.unloads.add(task := self.spawn(resident.worker.call("unload", resident.order.key)))
            task.add_done_callback(self.unloads.discard)

    def _end_if_unused(self, worker: WorkerProcess) -> bool:
        if worker is self._current or any(one.worker is worker for one in self.residents):
            return False
        if worker in self.living:
            self.living.remove(worker)
            worker.kill()
        return True

    def _died(self, worker: WorkerProcess) -> None:
        if worker in self.living:
            self.living.remove(worker)
            if worker is self._current:
                self._current = None
            metrics.POOL_RESTARTS.labels(self._pool, "died").inc()
            self._on_death(worker)
            for resident in self.residents:
                if resident.worker is worker:
                    self.residents.retire(resident)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, WorkerDied | ModelyardError):
            logger.error("%s: a task of the pool failed.", self._pool, exc_info=error)
