"""Loads a pool's models: each once, however many ask, and one at a time so that it is measured."""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass

from modelyard.config.applications import pool_label
from modelyard.config.pools import PoolConfig
from modelyard.config.schema import Limits
from modelyard.core.errors import NotFound
from modelyard.core.status import PooledModel
from modelyard.hosting.pool.catalog import Catalog, Entry
from modelyard.hosting.pool.failures import Failures, mebibytes, unavailable
from modelyard.hosting.pool.process import WorkerDied, WorkerProcess
from modelyard.hosting.pool.quarantine import Quarantine
from modelyard.hosting.pool.residents import Resident
from modelyard.hosting.pool.wire import Loaded, Order
from modelyard.hosting.pool.workers import Workers
from modelyard.telemetry import metrics

# Each waits for a scan, if the files are changing, or follows a crash.
ATTEMPTS = 8
# A load waits this long for a model to fall idle. Then a busy one is made to.
ROOM_SECONDS = 1.0
_ROOM_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Load:
    name: str
    entry: Entry
    worker: WorkerProcess
    started: float


@dataclass
class Loader:
    pool: str
    config: PoolConfig
    limits: Limits
    gpu: float
    catalog: Catalog
    workers: Workers
    failures: Failures
    quarantine: Quarantine
    on_change: Callable[[], None]

    def __post_init__(self) -> None:
        self.pending: dict[str, asyncio.Task[None]] = {}
        self.running: Load | None = None
        self._keys = itertools.count()
        self._last_bytes: dict[str, int] = {}

    def begin(self, name: str) -> asyncio.Task[None]:
        """Raises `NotFound` or `ModelUnavailable`, now or from the task."""
        if name not in self.pending:
            self._loadable(name)
            self.pending[name] = self.workers.spawn(self._load(name))
            self.on_change()
        return self.pending[name]

    def set_aside(self, resident: Resident, cause: str) -> None:
        if self.workers.residents.serving.get(resident.name) is resident:
            self.failures.set_aside(resident.name, resident.entry, cause)
            if resident.has_state:
                self.failures.lose_state(resident.name, "it was set aside")
            self.workers.residents.retire(resident)
            self.on_change()

    def _loadable(self, name: str) -> Entry:
        if (entry := self.catalog.entries.get(name)) is None:
            raise NotFound(f"Model {name!r} has been removed.")
        self.failures.check(name, entry)
        return entry

    async def _load(self, name: str) -> None:
        try:
            for _ in range(ATTEMPTS):
                await self.quarantine.until_cleared(name)
                entry = self._loadable(name)
                if not await self._is_unchanged(name, entry):
                    await asyncio.sleep(self.config.poll_seconds)
                    continue
                config = self.config.model(name, str(entry.type))
                order = Order(
                    *(next(self._keys), name, config, self.limits, self.gpu),
                    *(pool_label(self.pool), entry.files.largest_bytes, entry.files.stamp),
                )
                try:
                    async with self.workers.changing:
                        if await self._load_in_turn(order, entry):
                            return
                except WorkerDied:
                    await self.quarantine.run(order, entry, [])
            raise unavailable(name, "Its files are still changing, or its worker keeps dying.")
        finally:
            del self.pending[name]
            self.on_change()

    async def _load_in_turn(self, order: Order, entry: Entry) -> bool:
        """False if its files changed meanwhile, and what was read may be of two models."""
        name, residents = order.name, self.workers.residents
        if not (residents.requests[name] or name in residents.serving):
            return True  # Its callers have all left.
        await self._make_room(name, self._last_bytes.get(name, entry.files.largest_bytes))
        load = self.running = Load(name, entry, self.workers.current, time.monotonic())
        try:
            loaded: Loaded = await load.worker.call("load", order)
        finally:
            self.running = None
        status = PooledModel(loaded.status, load.worker.pid, loaded.bytes)
        resident = Resident(order, entry, load.worker, status, loaded.is_stateful)
        try:
            is_usable = await self._is_unchanged(name, entry) and not load.worker.death
            if is_usable:
                self._admit(resident)
                metrics.POOL_LOAD_SECONDS.labels(self.pool).observe(time.monotonic() - load.started)
            return is_usable
        finally:
            if residents.serving.get(name) is not resident:
                self.workers.spawn(load.worker.call("unload", order.key))

    def _admit(self, resident: Resident) -> None:
        name, entry, status = resident.name, resident.entry, resident.status
        residents, most = self.workers.residents, self.config.max_memory
        if status.host.state != "ready":
            raise self.failures.record(name, entry, f"It failed to load: {status.host.error}")
        self._last_bytes[name] = status.bytes
        if status.bytes > most:
            raise self.failures.too_large(name, entry, status.bytes, most)
        kept = sum(one.status.bytes for one in residents if one.has_state and one.name != name)
        if kept + status.bytes > most:
            message = (
                f"It takes {mebibytes(status.bytes)}, and stateful models, which are never "
                f"evicted, hold {mebibytes(kept)} of its pool's {mebibytes(most)}. "
                "Raise `max_memory`."
            )
            raise self.failures.record(name, entry, message)
        if name in residents.serving and residents.serving[name].has_state:
            self.failures.lose_state(name, "its files changed")
        self.failures.clear(name)
        residents.add(resident)
        self.workers.evict()

    async def _make_room(self, name: str, expected_bytes: int) -> None:
        """Nothing is evicted for a model that will not fit anyway."""
        workers, residents = self.workers, self.workers.residents
        kept = sum(one.status.bytes for one in residents if one.has_state)
        needed = expected_bytes if kept + expected_bytes <= workers.room_bytes else 0
        patience_ends, earlier = time.monotonic() + ROOM_SECONDS, set(workers.unloads)
        while True:
            workers.evict(needed, spared=name)
            busy = [one for one in residents.evictable() if one.name != name]
            if residents.bytes + needed <= workers.room_bytes or not (busy or residents.retiring):
                break
            if busy and time.monotonic() > patience_ends:
                patience_ends += ROOM_SECONDS
                residents.retire(busy[0])
                metrics.POOL_EVICTIONS.labels(self.pool).inc()
            await asyncio.sleep(_ROOM_POLL_SECONDS)
        # Or both would be in memory at once. One whose abandoned batch still runs may take long.
        if unloads := workers.unloads - earlier:
            await asyncio.wait(unloads, timeout=ROOM_SECONDS)

    async def _is_unchanged(self, name: str, entry: Entry) -> bool:
        return await asyncio.to_thread(self.catalog.files_of, name, entry) == entry.files
