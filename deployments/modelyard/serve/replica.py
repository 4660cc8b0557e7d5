"""A model's replica: it loads the model, keeps it current, and answers calls."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial

import ray

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import Call, Completions, DescribeCall, GenerateCall, Reply, ScoreCall
from modelyard.core.errors import ModelyardError
from modelyard.hosting.host import ModelHost
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.serve.autoscaling import backlog
from modelyard.serve.garbage import collect_less_often
from modelyard.serve.generator import Generator
from modelyard.serve.logs import as_client_error, log_through_serve
from modelyard.serve.metrics_board import MetricsBoard
from modelyard.serve.predictor import Predictor
from modelyard.serve.status_board import StatusBoard

logger = logging.getLogger(__name__)

EXIT_DELAY_SECONDS = 1.0


class Replica:
    async def __init__(self, name: str, config: ModelConfig, limits: Limits) -> None:  # type: ignore[misc]
        """Returns after the first attempt to load, so that Serve sends no traffic before it.

        A failed load is not raised: Serve would fail the whole application, and give up on it.
        """
        log_through_serve()
        collect_less_often()
        self._config = config
        self._open_requests = 0
        self._stopping = threading.Event()
        self._metrics = MetricsBoard()
        self._predictor = Predictor(config.batch_size, limits.deadline_seconds)
        self._generator = Generator(config.batch_size)
        self._host = ModelHost(
            name,
            config,
            limits,
            partial(LoadedModel, name, config),
            gpu=bool(ray.get_gpu_ids()),
            report=StatusBoard().post,
        )
        await asyncio.to_thread(self._host.refresh)
        threading.Thread(target=self._keep_refreshing, name="refresh", daemon=True).start()

    async def answer(self, calls: Sequence[Call]) -> list[Reply]:
        """Errors are returned, not raised, so that each belongs to its own call."""
        self._open_requests += len(calls)
        try:
            return await asyncio.gather(*map(self._reply, calls))
        finally:
            self._open_requests -= len(calls)

    async def stream(self, call: GenerateCall) -> AsyncGenerator[Completions | ModelyardError]:
        try:
            with self._host.lease(call.version) as model:
                async with aclosing(self._generator.stream(model, call)) as parts:
                    async for part in parts:
                        yield part
        except Exception as error:
            yield as_client_error(error)

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return backlog(self._open_requests, self._config.batch_size)

    def check_health(self) -> None:
        try:
            self._predictor.check_health()
            for model in self._host.models:
                model.check_health()
        except Exception as error:
            logger.error("The replica is unhealthy, and ends itself: %s", error)
            # Serve would wait for its stuck requests. Dying sends them to another replica.
            threading.Timer(EXIT_DELAY_SECONDS, os._exit, [1]).start()
            raise

    async def _reply(self, call: Call) -> Reply:
        version = None
        try:
            with self._host.lease(call.version) as model:
                version = model.version
                return Reply(await self._answer_one(model, call), version)
        except Exception as error:
            return Reply(as_client_error(error), version)

    async def _answer_one(self, model: LoadedModel, call: Call) -> object:
        match call:
            case DescribeCall():
                return model.describe(self._host.status.versions)
            case GenerateCall():
                return await self._generator.complete(model, call)
            case ScoreCall():
                return await self._generator.score(model, call)
        return await self._predictor.answer(model, call)

    def _keep_refreshing(self) -> None:
        while not self._stopping.wait(self._config.poll_seconds):
            try:
                self._host.refresh()
            except Exception:
                logger.exception("The model could not be refreshed.")

    def __del__(self) -> None:
        """Serve calls this once the replica has drained."""
        if hasattr(self, "_host"):
            self._stopping.set()
            self._host.close()
