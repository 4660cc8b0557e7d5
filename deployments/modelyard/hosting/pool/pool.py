"""One replica's share of a pool: it answers calls, and keeps watch over its workers and files.

The models run in a child process. So this one outlives their crashes and sees the cause, can
replace a process that has grown, and is never too busy for a health check.
"""

import asyncio
import logging
import os
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from modelyard.config.pools import PoolConfig
from modelyard.config.schema import Limits
from modelyard.core.calls import Call, DescribeCall, GenerateCall, Reply
from modelyard.core.errors import InferenceFailed, ModelyardError
from modelyard.core.status import HostStatus, PooledModel, PoolReport
from modelyard.hosting.pool.catalog import Catalog
from modelyard.hosting.pool.failures import Failures
from modelyard.hosting.pool.loader import Loader
from modelyard.hosting.pool.process import WorkerDied, WorkerProcess
from modelyard.hosting.pool.quarantine import Quarantine
from modelyard.hosting.pool.residents import Resident
from modelyard.hosting.pool.watch import Watch
from modelyard.hosting.pool.workers import Workers

logger = logging.getLogger(__name__)


class Pool:
    """Used on one event loop."""

    def __init__(
        self, name: str, config: PoolConfig, limits: Limits, worker_module: str, gpu: float = 0
    ) -> None:
        self.name, self._config = name, config
        self.changed = asyncio.Event()
        """Set when `report` or the catalog may have."""
        self.catalog = Catalog(config)
        self._failures = Failures()
        self._workers = Workers(name, worker_module, config.max_memory, self._worker_died)
        self._residents = self._workers.residents
        self._quarantine = Quarantine(worker_module, self._failures)
        self._loader = Loader(
            *(name, config, limits, gpu, self.catalog, self._workers),
            *(self._failures, self._quarantine, self.changed.set),
        )
        self.watch = Watch(self._loader)
        self._last_death: str | None = None

    async def start(self) -> None:
        """Returns once the models are listed."""
        self._workers.current  # noqa: B018  (it starts meanwhile)
        await asyncio.to_thread(self.catalog.scan)
        self._workers.spawn(self._keep_scanning())
        self._workers.spawn(self.watch.keep_watching())

    def close(self) -> None:
        self._workers.close()
        self._quarantine.close()

    def set_limits(self, limits: Limits) -> None:
        self._loader.limits = limits

    @property
    def held(self) -> list[str]:
        """The models that are loaded, or on their way."""
        return sorted({*self._residents.serving, *self._loader.pending})

    @property
    def immovable(self) -> list[str]:
        """Those that no other replica may take over: the stateful, and any not yet known."""
        stateful = (name for name, one in self._residents.serving.items() if one.is_stateful)
        return sorted({*stateful, *self._loader.pending})

    async def answer(self, name: str, calls: Sequence[Call]) -> list[Reply]:
        """Errors are returned, not raised."""
        try:
            with self._request(name):
                resident = self._residents.serving.get(name) or await self._await_load(name)
                try:
                    with self._borrowed(resident, calls):
                        replies = await resident.worker.call("answer", resident.order.key, calls)
                except WorkerDied as death:
                    return await self._after_crash(resident, calls, death)
                for answer, _ in replies:
                    if isinstance(answer, InferenceFailed) and answer.is_crash:
                        self._loader.set_aside(resident, f"it crashed: {answer}")
                return list(replies)
        except ModelyardError as error:
            return [Reply(error.with_traceback(None), None)] * len(calls)

    async def stream(self, name: str, call: GenerateCall) -> AsyncGenerator[Any]:
        """Raises `WorkerDied` if the rest of it should be asked for again."""
        with self._request(name):
            resident = self._residents.serving.get(name) or await self._await_load(name)
            try:
                with self._borrowed(resident, [call]):
                    async with aclosing(resident.worker.stream(resident.order.key, call)) as parts:
                        async for part in parts:
                            yield part
            except WorkerDied as death:
                await self._after_crash(resident, [call], death)
                raise

    def report(self) -> PoolReport:
        serving, newest = self._residents.serving, self._workers.living[-1:]
        pid = newest[0].pid if newest else os.getpid()
        models = {name: PooledModel(HostStatus(), pid, 0) for name in self._loader.pending}
        models |= {name: one.status for name, one in serving.items()}
        errors = {name: one.error for name, one in self.catalog.entries.items() if one.error}
        warnings = [*self.catalog.warnings, self._last_death, self._workers.last_replacement]
        if kept := [n for n, one in serving.items() if one.has_state and one.worker not in newest]:
            warnings.append(f"An earlier worker process stays, for the state of {', '.join(kept)}.")
        return PoolReport(
            models,
            self._failures.messages | errors,
            dict(self._failures.lost_states),
            self.catalog.error,
            list(filter(None, warnings)),
        )

    @contextmanager
    def _request(self, name: str) -> Iterator[None]:
        requests = self._residents.requests
        requests[name] += 1
        try:
            yield
        finally:
            requests[name] -= 1
            if not requests[name]:
                del requests[name]
                if self._workers.evict():
                    self.changed.set()

    @contextmanager
    def _borrowed(self, resident: Resident, calls: Sequence[Call]) -> Iterator[None]:
        if resident.is_stateful and not all(isinstance(call, DescribeCall) for call in calls):
            if resident.name in self._failures.untold:
                raise self._failures.tell_of_lost_state(resident.name)
            resident.has_state = True
        self._residents.borrow(resident)
        try:
            yield
        finally:
            self._residents.give_back(resident)

    async def _await_load(self, name: str) -> Resident:
        while name not in self._residents.serving:
            await asyncio.shield(self._loader.begin(name))
        return self._residents.serving[name]

    async def _after_crash(
        self, resident: Resident, calls: Sequence[Call], death: WorkerDied
    ) -> list[Reply]:
        if resident.has_state:
            self._failures.untold.discard(resident.name)
            raise InferenceFailed(
                f"The process of {resident.name!r} ended ({death}) with this request. The model "
                "is stateful, so the request was not run again, and its state is lost."
            )
        try:
            return await self._quarantine.run(resident.order, resident.entry, calls)
        finally:
            self.changed.set()

    def _worker_died(self, worker: WorkerProcess) -> None:
        lost = [one for one in self._residents if one.worker is worker]
        running = {one.name for one in lost if one.open_calls}
        if (load := self._loader.running) and load.worker is worker:
            running.add(load.name)
        self._last_death = (
            f"Its worker process ended at {time.strftime('%H:%M:%S UTC', time.gmtime())} "
            f"({worker.death}), while it ran {', '.join(sorted(running)) or 'no model'}."
        )
        logger.error("%s: %s", self.name, self._last_death)
        repeated = set() if worker.was_killed else self._failures.always_present(running)
        for resident in lost:
            if resident.has_state:
                self._failures.lose_state(resident.name, f"its process ended ({worker.death})")
                self._failures.untold.add(resident.name)
                # Its calls cannot be run again, so only their coinciding tells against it.
                if repeated == {resident.name}:
                    cause = f"its process keeps ending ({worker.death}) as it runs a request"
                    self._failures.set_aside(resident.name, resident.entry, cause)
        self.changed.set()

    async def _keep_scanning(self) -> None:
        while True:
            await asyncio.sleep(self._config.poll_seconds)
            await asyncio.to_thread(self.catalog.scan, {*self.held, *self._failures.messages})
            self._failures.forget_outdated(entries := self.catalog.entries)
            failed = self._failures.messages
            for name, resident in list(self._residents.serving.items()):
                if name not in entries:
                    self._residents.retire(resident)
                elif entries[name] != resident.entry and name not in failed:
                    # It answers as before until its new files have loaded.
                    with suppress(ModelyardError):
                        self._loader.begin(name)
            self.changed.set()
