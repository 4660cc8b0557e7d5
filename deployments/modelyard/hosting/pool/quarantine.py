"""Finds which model crashed a worker, by running each suspect's calls again in a process alone."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from modelyard.core.calls import Call, Reply
from modelyard.hosting.pool.catalog import Entry
from modelyard.hosting.pool.failures import Failures
from modelyard.hosting.pool.process import WorkerDied, WorkerProcess
from modelyard.hosting.pool.wire import Order

_POLL_SECONDS = 0.05


class Quarantine:
    """One process for all suspects, so that a framework is imported once. They take turns."""

    def __init__(self, worker_module: str, failures: Failures) -> None:
        self._worker_module, self._failures = worker_module, failures
        self._suspects: Counter[str] = Counter()
        self._turn = asyncio.Lock()
        self._worker: WorkerProcess | None = None
        self._loaded: Order | None = None

    async def until_cleared(self, name: str) -> None:
        while self._suspects[name]:  # noqa: ASYNC110  (rare, and an event each is more to keep)
            await asyncio.sleep(_POLL_SECONDS)

    async def run(self, order: Order, entry: Entry, calls: Sequence[Call]) -> list[Reply]:
        """With no calls it only loads. If that process dies too, the model is set aside."""
        self._suspects[order.name] += 1
        try:
            async with self._turn:
                self._failures.check(order.name, entry)
                return await self._run_alone(order, entry, calls)
        finally:
            self._suspects -= Counter([order.name])
            if not self._suspects:
                self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.kill()
        self._worker = self._loaded = None

    async def _run_alone(self, order: Order, entry: Entry, calls: Sequence[Call]) -> list[Reply]:
        worker = self._worker = self._worker or WorkerProcess(self._worker_module)
        step = "loaded"
        try:
            if self._loaded is not order:
                if self._loaded:
                    await worker.call("unload", self._loaded.key)
                await worker.call("load", order)
                self._loaded = order
            step = "ran a request"
            again = [replace(call, repeated=True) for call in calls]
            return list(await worker.call("answer", order.key, again))
        except WorkerDied as death:
            self.close()
            cause = f"it ended its process ({death}) as it {step}, with no other model in it"
            raise self._failures.set_aside(order.name, entry, cause) from None
        except BaseException:
            self.close()  # What it still runs would be blamed on the next suspect.
            raise
