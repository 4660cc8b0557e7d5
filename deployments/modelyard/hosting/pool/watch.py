"""Asks each of a pool's workers how it is, and acts on what has grown, stuck or stopped."""

import asyncio
import time
from dataclasses import replace

from modelyard.hosting.pool.loader import Loader
from modelyard.hosting.pool.process import WorkerProcess
from modelyard.hosting.pool.wire import Vitals
from modelyard.telemetry import metrics
from modelyard.telemetry.exposition import Snapshot, labelled

WATCH_SECONDS = 0.5
# A short deadline is a client's patience, and says nothing of how long a sound worker is busy.
LEAST_SILENT_SECONDS = 120.0
# It may download weights, or build an environment.
LONGEST_LOAD_SECONDS = 900.0
# A load may hold its weights several times over for a moment, and may import a framework.
_PEAK_FACTOR, _PEAK_BYTES = 4, 2 * 2**30


class Watch:
    def __init__(self, loader: Loader) -> None:
        self._loader, self._workers = loader, loader.workers
        self._vitals: dict[int, Vitals] = {}
        """By process id. Replaced whole, so that other threads can read it."""
        self._looks: dict[WorkerProcess, asyncio.Task[None]] = {}
        self._tidying: asyncio.Task[None] | None = None

    def snapshot(self) -> Snapshot:
        """The workers' metrics. Each counts from zero, so each has series of its own."""
        return [
            family
            for pid, vitals in self._vitals.items()
            for family in labelled(vitals.metrics, worker=str(pid))
        ]

    async def keep_watching(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            living = self._workers.living
            self._looks = {one: look for one, look in self._looks.items() if not look.done()}
            for worker in living:
                if worker not in self._looks:
                    self._looks[worker] = self._workers.spawn(self._look(worker))
            self._vitals = {w.pid: self._vitals[w.pid] for w in living if w.pid in self._vitals}
            used = sum(max(one.used_bytes, 0) for one in self._vitals.values())
            metrics.POOL_MEMORY.labels(self._loader.pool).set(used)
            metrics.POOL_LOADED.labels(self._loader.pool).set(len(self._workers.residents.serving))

    async def _look(self, worker: WorkerProcess) -> None:
        limits = self._loader.limits
        patience = max(limits.deadline_seconds, LEAST_SILENT_SECONDS)
        try:
            vitals: Vitals = await asyncio.wait_for(worker.call("vitals", limits), patience)
        except TimeoutError:
            self._end_load(worker, f"its load held up its whole process for {patience:g} s")
            worker.kill(f"it was silent for {patience:g} s")
            return
        self._vitals = self._vitals | {worker.pid: vitals}
        self._check_models(worker, vitals)
        self._check_load(worker, vitals.used_bytes)
        is_due = self._workers.note_usage(worker, vitals.used_bytes)
        if is_due and (self._tidying is None or self._tidying.done()):
            self._tidying = self._workers.spawn(self._workers.tidy())
            self._tidying.add_done_callback(lambda _: self._loader.on_change())

    def _check_models(self, worker: WorkerProcess, vitals: Vitals) -> None:
        residents = self._workers.residents
        for resident in residents if vitals.statuses or vitals.faults else ():
            if status := vitals.statuses.get(resident.order.key):
                resident.status = replace(resident.status, host=status)
            fault = vitals.faults.get(resident.order.key)
            if fault and resident not in residents.retiring:
                self._loader.set_aside(resident, f"it stopped working: {fault}")
                # Only the end of its process would end a thread that is stuck.
                reason = f"{resident.name} stopped working in it"
                self._workers.spawn(self._workers.replace(worker, reason))
            self._loader.on_change()

    def _check_load(self, worker: WorkerProcess, used_bytes: int) -> None:
        load, most = self._loader.running, self._loader.config.max_memory
        if load is None or load.worker is not worker:
            return
        if used_bytes > _PEAK_FACTOR * most + _PEAK_BYTES:  # Before the machine runs out.
            self._loader.failures.too_large(load.name, load.entry, used_bytes - most, most)
            worker.kill(f"{load.name} took far more than `max_memory` as it loaded")
        elif time.monotonic() - load.started > LONGEST_LOAD_SECONDS:
            self._end_load(worker, f"it had not loaded after {LONGEST_LOAD_SECONDS:g} s")

    def _end_load(self, worker: WorkerProcess, cause: str) -> None:
        if (load := self._loader.running) and load.worker is worker:
            self._loader.failures.set_aside(load.name, load.entry, cause)
            worker.kill(f"{load.name} did not finish loading")
