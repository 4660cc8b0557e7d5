"""A model's replica: it loads the model, keeps it current, and answers calls."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

import ray
from ray.exceptions import RayError

from modelyard.config.applications import limits_in
from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import Call, Completions, GenerateCall, Reply
from modelyard.core.errors import ModelUnavailable, ModelyardError, summarize
from modelyard.core.status import HostStatus
from modelyard.hosting.host import ModelHost
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.ray_internals import serve_details
from modelyard.serve.answering import Answering
from modelyard.serve.autoscaling import backlog
from modelyard.serve.deployments import deployed_configs
from modelyard.serve.garbage import collect_less_often
from modelyard.serve.generator import Generator
from modelyard.serve.logs import log_through_serve
from modelyard.serve.metrics_store import MetricsStore
from modelyard.serve.replica_store import ReplicaStore
from modelyard.serve.scheduling import take_turns
from modelyard.serve.status_store import StatusStore
from modelyard.serve.takeover import Incumbent, incumbent, shortfall

logger = logging.getLogger(__name__)

EXIT_DELAY_SECONDS = 1.0
LIMITS_POLL_SECONDS = 10.0
SAMPLES_POST_SECONDS = 0.5


class Replica:
    async def __init__(self, name: str | None, config: ModelConfig, limits: Limits) -> None:  # type: ignore[misc]
        """Serve sends no traffic before this returns. With no `name` it has its application's."""
        log_through_serve()
        collect_less_often()
        take_turns()
        store = ReplicaStore[ModelConfig]("config")
        store.post(config)
        self._author, self._config = store.author, config
        self._name = name or store.author.application
        self._open_requests = 0
        self._stopping = threading.Event()
        self._metrics = MetricsStore()
        gpu = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
        self._batch_size = config.batch_size_on(gpu)
        self._statuses, self._posting = StatusStore(), threading.Lock()
        self._posted = HostStatus()
        self._host = ModelHost(
            self._name,
            config,
            limits,
            partial(LoadedModel, self._name, config),
            gpu=gpu,
            report=self._report,
            traits=LoadedModel.traits,
        )
        self._answering = Answering(self._host, config, gpu, Generator)
        # The ingress's application holds the limits, and can change without this one.
        self._limits_due = math.inf if name else 0.0
        await asyncio.to_thread(self._refresh)
        while await asyncio.to_thread(self._must_wait):
            await asyncio.sleep(config.poll_seconds)
            await asyncio.to_thread(self._refresh)
        threading.Thread(target=self._keep_refreshing, name="refresh", daemon=True).start()
        if config.shadow or config.capture:
            threading.Thread(target=self._keep_reporting, name="samples", daemon=True).start()

    def reconfigure(self, keys: object) -> None:
        """Serve wants this of a deployment that has a `user_config`. New keys restart it anyway."""

    async def answer(self, calls: Sequence[Call]) -> list[Reply]:
        """Errors are returned, not raised, so that each belongs to its own call."""
        self._open_requests += len(calls)
        try:
            return await self._answering.answer(calls)
        finally:
            self._open_requests -= len(calls)

    async def stream(self, call: GenerateCall) -> AsyncGenerator[Completions | ModelyardError]:
        async with aclosing(self._answering.stream(call)) as parts:
            async for part in parts:
                yield part

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return backlog(self._open_requests, self._batch_size)

    def check_health(self) -> None:
        try:
            self._answering.check_health()
        except Exception as error:
            logger.error("The replica is unhealthy, and ends itself: %s", error)
            # Serve would wait for its stuck requests. Dying sends them to another replica.
            threading.Timer(EXIT_DELAY_SECONDS, os._exit, [1]).start()
            raise

    def _report(self, status: HostStatus) -> None:
        with self._posting:
            is_built = hasattr(self, "_answering")
            self._posted = self._answering.with_samples(status) if is_built else status
            self._statuses.post(self._posted)

    def _keep_reporting(self) -> None:
        """Apart from `refresh`, which may be rare, or busy with a load."""
        while not self._stopping.wait(SAMPLES_POST_SECONDS):
            with self._posting:
                if (status := self._answering.with_samples(self._posted)) != self._posted:
                    self._posted = status
                    self._statuses.post(status)

    def _must_wait(self) -> bool:
        """With nothing better to keep, a replica whose model did not load starts and says so.

        Raising then would fail its whole application, and Serve would give up on it.
        """
        status, found = self._host.status, Incumbent.NONE
        if cause := shortfall(self._config, status):
            try:
                found = incumbent(self._name, self._config, status, self._author)
            except Exception as error:
                logger.warning("It is not known what else serves this model: %s", summarize(error))
                found = Incumbent.OTHER
        if found is Incumbent.EARLIER_CONFIG:
            raise ModelUnavailable(cause)
        waits = found is Incumbent.OTHER
        self._report(replace(status, state="failed", error=cause) if waits else status)
        return waits

    def _refresh(self) -> None:
        if time.monotonic() >= self._limits_due:
            self._limits_due = time.monotonic() + LIMITS_POLL_SECONDS
            with suppress(RayError):  # The controller is restarting.
                if limits := limits_in(deployed_configs(serve_details())):
                    self._answering.set_limits(limits)
        self._host.refresh()

    def _keep_refreshing(self) -> None:
        while not self._stopping.wait(self._config.poll_seconds):
            try:
                self._refresh()
            except Exception:
                logger.exception("The model could not be refreshed.")

    def __del__(self) -> None:
        """Serve calls this once the replica has drained."""
        if hasattr(self, "_answering"):
            self._stopping.set()
            self._answering.close()
            self._host.close()
