"""Status, metrics and probes. They read what replicas say of themselves, and call none."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from modelyard.config.applications import pool_label
from modelyard.config.schema import ClusterConfig
from modelyard.core.errors import ModelUnavailable, NotFound
from modelyard.core.status import ModelStatus, PoolStatus
from modelyard.core.versions import ONLY_VERSION
from modelyard.gateway.backend import Backend, Observer
from modelyard.gateway.outcomes import Outcomes
from modelyard.gateway.route_table import RouteTable
from modelyard.sources.versions import list_versions
from modelyard.telemetry.exposition import ClusterMetrics

OBSERVE_SECONDS = 30.0
PROBE_SECONDS = 0.5
PROBE_STALE_SECONDS = 120.0

Observed = TypeVar("Observed")


class Monitor(RouteTable):
    def __init__(
        self, config: ClusterConfig, backends: Mapping[str, Backend], observer: Observer
    ) -> None:
        super().__init__(config, backends)
        self.outcomes = Outcomes(self)
        self._observer = observer
        self._observing = ThreadPoolExecutor(4, thread_name_prefix="observer")
        self._last_statuses: tuple[float, dict[str, ModelStatus]] = -math.inf, {}
        self._last_pools: dict[str, PoolStatus] = {}

    async def status(self) -> dict[str, ModelStatus]:
        return await self._observe(self._read_statuses)

    async def status_for_probe(self) -> dict[str, ModelStatus]:
        """A probe has little patience, so on a slow control plane it gets the last reading."""
        read_at, last = self._last_statuses
        if time.monotonic() - read_at < PROBE_STALE_SECONDS and last.keys() == self._routes.keys():
            with suppress(TimeoutError):
                return await asyncio.wait_for(self.status(), PROBE_SECONDS)
            return last
        return await self.status()

    async def status_of(self, model: str) -> ModelStatus:
        self.route(model)
        if (status := (await self.status_for_probe()).get(model)) is None:
            raise NotFound(f"Model {model!r} has been removed.")
        # A pool's model is loaded again and again, and is no less available meanwhile.
        is_waking = status.pool and status.state == "loading" and status.replicas
        return replace(status, state="sleeping") if is_waking else status

    async def pools(self) -> dict[str, PoolStatus]:
        return await self._observe(self._observer.pools)

    async def warnings(self) -> list[str]:
        return [*await self._observe(self._observer.warnings), *self.outcomes.warnings]

    async def metrics(self) -> ClusterMetrics:
        snapshots = await self._observe(self._observer.snapshots)
        return ClusterMetrics(snapshots, await self.status() | self._pool_deployments())

    async def unready_models(self) -> dict[str, ModelStatus]:
        """Those that should be running, and cannot answer. A pool counts as one."""
        statuses = await self.status_for_probe()
        pools = {n: one for n, one in self._pool_deployments().items() if one.state != "ready"}
        return pools | {
            name: statuses[name]
            for name, model in self.config.models.items()
            if model.min_replicas and name in statuses and statuses[name].state != "ready"
        }

    async def is_ready(self) -> bool:
        return not (self.stopping or await self.unready_models())

    async def expected_versions(self, model: str) -> list[int]:
        """The versions that a model with no replica would load."""
        config = self.route(model).config
        available = await asyncio.to_thread(list_versions, config.source) or [ONLY_VERSION]
        return config.expected_versions(available)

    def _pool_deployments(self) -> dict[str, ModelStatus]:
        return {pool_label(name): one.deployment for name, one in self._last_pools.items()}

    def _read_statuses(self) -> dict[str, ModelStatus]:
        statuses, self._last_pools = self._observer.statuses(), self._observer.pools()
        self._last_statuses = time.monotonic(), statuses
        return statuses

    async def _observe(self, read: Callable[[], Observed]) -> Observed:
        """On threads of its own, so that a stuck control plane holds up no answer of a model's."""
        reading = asyncio.get_running_loop().run_in_executor(self._observing, read)
        try:
            return await asyncio.wait_for(reading, OBSERVE_SECONDS)
        except TimeoutError:
            raise ModelUnavailable(
                f"Ray's control plane did not answer in {OBSERVE_SECONDS:g} s. Models still do."
            ) from None
