"""What every model replica does: load its model, keep it current, and answer calls."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any, Generic

import ray

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import Call
from modelyard.core.errors import InferenceFailed, ModelyardError, summarize
from modelyard.hosting.host import Model, ModelHost
from modelyard.serve.logs import log_through_serve
from modelyard.serve.status_board import post_status

logger = logging.getLogger(__name__)


class Replica(Generic[Model]):
    async def start(self, name: str, config: ModelConfig, limits: Limits) -> None:
        """Returns after the first attempt to load, so that Serve sends no traffic before it.

        A failed load is not raised: Serve would fail the whole application, and give up on it.
        """
        log_through_serve()
        self.name, self.config = name, config
        self.host = ModelHost(
            name,
            config,
            limits,
            self.wrap,
            gpu=bool(ray.get_gpu_ids()),
            report=partial(post_status, name),
        )
        self._stopping = threading.Event()
        await asyncio.to_thread(self.host.refresh)
        threading.Thread(target=self._keep_refreshing, name="refresh", daemon=True).start()

    def wrap(self, version: int, runtime: Any) -> Model:
        raise NotImplementedError

    async def answer_one(self, call: Call) -> object:
        raise NotImplementedError

    async def answer(self, calls: Sequence[Call]) -> list[object]:
        """Errors are returned, not raised, so that each belongs to its own call."""
        return await asyncio.gather(*(_or_error(self.answer_one(call)) for call in calls))

    def _keep_refreshing(self) -> None:
        while not self._stopping.wait(self.config.poll_seconds):
            try:
                self.host.refresh()
            except Exception:
                logger.exception("%s could not be refreshed.", self.name)

    def __del__(self) -> None:
        """Serve calls this once the replica has drained."""
        if hasattr(self, "_stopping"):
            self._stopping.set()
            self.host.close()


def as_client_error(error: Exception) -> ModelyardError:
    if isinstance(error, ModelyardError):
        return error
    logger.error("A request failed unexpectedly.", exc_info=error)
    return InferenceFailed(f"The model failed: {summarize(error)}")


async def _or_error(answer: Awaitable[object]) -> object:
    try:
        return await answer
    except Exception as error:
        return as_client_error(error)
