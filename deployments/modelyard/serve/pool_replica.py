"""A pool's replica: the pool, and the notes by which the ingress knows its models."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from modelyard.config.applications import limits_in
from modelyard.config.pools import PoolConfig
from modelyard.config.schema import Limits
from modelyard.core.calls import Call, Completions, GenerateCall, Reply
from modelyard.core.errors import ModelUnavailable, ModelyardError
from modelyard.core.status import HostStatus, PoolReport
from modelyard.gateway.backend import ReplicaLost
from modelyard.hosting.pool.pool import Pool
from modelyard.hosting.pool.process import WorkerDied
from modelyard.ray_internals import serve_details
from modelyard.serve.autoscaling import backlog
from modelyard.serve.deployments import deployed_configs
from modelyard.serve.garbage import collect_less_often
from modelyard.serve.logs import log_through_serve
from modelyard.serve.metrics_store import MetricsStore
from modelyard.serve.pool_router import HELD
from modelyard.serve.replica import LIMITS_POLL_SECONDS
from modelyard.serve.replica_store import ReplicaStore, read_notes
from modelyard.serve.scheduling import take_turns
from modelyard.serve.status_store import StatusStore

logger = logging.getLogger(__name__)

WORKER_MODULE = "modelyard.serve.pool_worker"
LISTING, REPORT = "pool listing", "pool report"
# Changes wait this long to be posted together, since each post has every loaded model.
_POST_SECONDS = 0.2
# For autoscaling, whatever its models' own are.
_BATCH_SIZE = 32


class Listing(NamedTuple):
    """The ingress may be on a node that lacks the pool's folder."""

    config: PoolConfig
    types: dict[str, str | None]
    """By model. None where its files do not tell."""


class PoolReplica:
    _open_requests = 0

    async def __init__(self, config: PoolConfig, limits: Limits) -> None:  # type: ignore[misc]
        log_through_serve()
        collect_less_often()
        take_turns()
        self._config = config
        self._listings, self._reports = (
            ReplicaStore[Listing](LISTING),
            ReplicaStore[PoolReport](REPORT),
        )
        self._status = StatusStore()
        self._posted: dict[type, object] = {}
        gpu = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
        self._pool = Pool(self._reports.author.application, config, limits, WORKER_MODULE, gpu)
        await self._pool.start()
        if error := self._pool.catalog.error:
            await asyncio.to_thread(self._give_way, error)
        await self._post()
        MetricsStore(self._pool.watch.snapshot)
        self._tasks = [*map(asyncio.create_task, (self._keep_posting(), self._follow_limits()))]

    async def answer(self, model: str, calls: Sequence[Call]) -> list[Reply]:
        self._open_requests += len(calls)
        try:
            return await self._pool.answer(model, calls)
        finally:
            self._open_requests -= len(calls)

    async def stream(
        self, model: str, call: GenerateCall
    ) -> AsyncGenerator[Completions | ModelyardError | ReplicaLost]:
        try:
            async with aclosing(self._pool.stream(model, call)) as parts:
                async for part in parts:
                    yield part
        except ModelyardError as error:
            yield error
        except WorkerDied:
            yield ReplicaLost()

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return backlog(self._open_requests, _BATCH_SIZE)

    async def record_routing_stats(self) -> dict[str, Any]:
        # Each change is sent to every ingress, and a lone replica is chosen anyway.
        if self._config.most_replicas == 1:
            return {HELD: []}
        # Or a replica that was added for this one's load would get none of it.
        is_busy = self._open_requests > _BATCH_SIZE
        return {HELD: self._pool.immovable if is_busy else self._pool.held}

    def _give_way(self, error: str) -> None:
        """With a mistyped `source`, the replicas from before the change go on answering."""
        own = self._listings.author
        siblings = read_notes(LISTING, lambda one: one[:2] == own[:2] and one != own)
        if any(one.types and one.config != self._config for one in siblings.values()):
            raise ModelUnavailable(error)

    async def _post(self) -> None:
        report = self._pool.report()
        types = {name: entry.type for name, entry in self._pool.catalog.entries.items()}
        state = "failed" if report.error and not types else "ready"
        status = HostStatus(state, error=report.error, warnings=report.warnings)  # type: ignore[arg-type]
        notes: list[tuple[Any, Any]] = [
            (self._reports, report),
            (self._listings, Listing(self._config, types)),
            (self._status, status),
        ]
        for store, note in notes:
            if note != self._posted.get(type(note)):
                await asyncio.to_thread(store.post, note)
                self._posted[type(note)] = note

    async def _keep_posting(self) -> None:
        while await self._pool.changed.wait():
            await asyncio.sleep(_POST_SECONDS)
            self._pool.changed.clear()
            try:
                await self._post()
            except Exception:  # The next scan brings another try.
                logger.warning(
                    "The status could not be posted: Ray's control plane is unreachable."
                )

    async def _follow_limits(self) -> None:
        """The ingress's application holds them, and can change without this one."""
        while True:
            with suppress(RayError):  # The controller is restarting.
                if limits := limits_in(deployed_configs(await asyncio.to_thread(serve_details))):
                    self._pool.set_limits(limits)
            await asyncio.sleep(LIMITS_POLL_SECONDS)

    def __del__(self) -> None:
        """Serve calls this once the replica has drained."""
        if hasattr(self, "_pool"):
            self._pool.close()
