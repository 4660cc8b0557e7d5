"""The way to one model: a bounded queue, a deadline, and retries when a replica dies."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import Call, Completions, GenerateCall
from modelyard.core.errors import DeadlineExceeded, InferenceFailed, ModelyardError, Overloaded
from modelyard.gateway.backend import Backend, ReplicaLost
from modelyard.gateway.courier import Courier

ATTEMPTS = 4
# A request that kills replicas takes its neighbours with it. From this attempt on, the suspects
# go one at a time, so that only the guilty one runs out of attempts.
FIRST_LONE_ATTEMPT = 2
# Time for Serve's router to learn that the replica is gone.
RETRY_PAUSE_SECONDS = 0.5


class Route:
    def __init__(self, name: str, config: ModelConfig, limits: Limits, backend: Backend) -> None:
        self.name = name
        self.config = config
        self.open_requests = 0
        self._limits = limits
        self._backend = backend
        # Completions end at different times, so each travels alone.
        shares_trips = config.batching and config.runtime.kind == "tensor"
        self._courier = Courier(backend, config.batch_size if shares_trips else 1)
        self._lone_attempt = asyncio.Lock()

    async def call(self, call: Call) -> Any:
        with self._queue_place():
            async with self._before(self._deadline()):
                answer = await self._send_until_answered(call)
        if isinstance(answer, ModelyardError):
            raise answer
        return answer

    async def stream(self, call: GenerateCall) -> AsyncGenerator[Completions]:
        deadline = self._deadline()
        with self._queue_place():
            async with aclosing(self._backend.stream(call)) as parts:
                while True:
                    try:
                        async with self._before(deadline):
                            part = await anext(parts)
                    except StopAsyncIteration:
                        return
                    except ReplicaLost:
                        raise InferenceFailed(f"A replica of {self.name!r} died.") from None
                    yield part

    async def _send_until_answered(self, call: Call) -> Any:
        for attempt in range(ATTEMPTS):
            try:
                async with self._lone_attempt if attempt >= FIRST_LONE_ATTEMPT else nullcontext():
                    return await self._courier.send(call)
            except ReplicaLost:
                call = replace(call, repeated=True)
                await asyncio.sleep(RETRY_PAUSE_SECONDS)
        raise InferenceFailed(
            f"A replica of {self.name!r} died each of the {ATTEMPTS} times it ran this request."
        )

    @contextmanager
    def _queue_place(self) -> Iterator[None]:
        if self.open_requests >= self._limits.max_queued_requests:
            raise Overloaded(
                f"Model {self.name!r} already has {self.open_requests} requests waiting "
                "(limits.max_queued_requests). Try again shortly."
            )
        self.open_requests += 1
        try:
            yield
        finally:
            self.open_requests -= 1

    def _deadline(self) -> float:
        return asyncio.get_running_loop().time() + self._limits.deadline_seconds

    @asynccontextmanager
    async def _before(self, deadline: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(deadline):
                yield
        except TimeoutError:
            raise DeadlineExceeded(
                f"Model {self.name!r} did not answer within {self._limits.deadline_seconds:g} s "
                "(limits.deadline_seconds)."
            ) from None
