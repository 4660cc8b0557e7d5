"""The way to one model: a bounded queue, a deadline, and retries when a replica dies."""

import asyncio
import copy
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from modelyard.config.applications import pool_label
from modelyard.config.defaults import default_fields
from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import Call, Completions, GenerateCall, Reply, TimedReply
from modelyard.core.errors import (
    DeadlineExceeded,
    InferenceFailed,
    ModelyardError,
    Overloaded,
    error_kind,
)
from modelyard.gateway.backend import Backend, ReplicaLost
from modelyard.gateway.coalescer import CallCoalescer
from modelyard.gateway.stream_progress import StreamProgress
from modelyard.gateway.waits import Waits
from modelyard.telemetry import metrics
from modelyard.telemetry.timeline import Attempt, CallRecord

logger = logging.getLogger(__name__)

ATTEMPTS = 4
# A request that kills replicas takes its neighbours with it. From this attempt on, the suspects
# go one at a time, so that only the guilty one runs out of attempts.
FIRST_LONE_ATTEMPT = 2
# Time for Serve's router to learn that the replica is gone.
RETRY_PAUSE_SECONDS = 0.5

AnyCall = TypeVar("AnyCall", bound=Call)
Awaited = Callable[..., Awaitable[Any]]


class Route:
    """Takes a function that makes the call, so that a refused argument counts as an error too."""

    def __init__(
        self,
        name: str,
        config: ModelConfig,
        limits: Limits,
        backend: Backend,
        pool: str | None = None,
    ) -> None:
        self.name = name
        self.label = pool_label(pool) if pool else name
        """In histograms and gauges, which a pool's models share: there may be thousands."""
        self.open_requests = 0
        self._open_bytes = 0
        self._limits = limits
        self._backend = backend
        self._lone_attempt = asyncio.Lock()
        self._waits = Waits()
        self._refusal: ModelyardError | None = None
        self.configure(config)

    def configure(self, config: ModelConfig) -> None:
        """Calls in flight finish on the previous coalescer."""
        self.config, self.defaults = config, default_fields(config.defaults)
        self._coalescer = CallCoalescer(self._backend, config.batch_size if config.batching else 1)

    @property
    def is_refusing(self) -> bool:
        return self._refusal is not None

    def refuse(self, error: ModelyardError | None) -> None:
        """Ends every open request with `error`, and each later one, until it is given None."""
        self._refusal = error
        if error:
            self._waits.interrupt()

    async def call(self, operation: str, make_call: Callable[[], Call]) -> Any:
        with self._admitted(operation, make_call) as (call, record):
            answer, record.version = await self._before(
                self._deadline(), self._send_until_answered, call, record
            )
            if isinstance(answer, ModelyardError):
                raise answer
            return answer

    async def stream(self, make_call: Callable[[], GenerateCall]) -> AsyncGenerator[Completions]:
        deadline = self._deadline()
        with self._admitted("generate", make_call) as (call, record):
            async with aclosing(self._stream_until_finished(call, record)) as parts:
                while part := await self._before(deadline, anext, parts, None):
                    record.version = part.version
                    yield part

    async def _send_until_answered(self, call: Call, record: CallRecord) -> Reply:
        for number in range(ATTEMPTS):
            attempt = record.begin_attempt()
            try:
                reply: Reply = await self._in_turn(number, self._coalescer.send, call)
                attempt.note_answer(reply.stages if isinstance(reply, TimedReply) else None)
                return reply
            except ReplicaLost:
                await self._pause(attempt)
                call = replace(call, repeated=True)
        raise self._out_of_attempts()

    async def _stream_until_finished(
        self, call: GenerateCall, record: CallRecord
    ) -> AsyncGenerator[Completions]:
        progress = StreamProgress(call)
        for number in range(ATTEMPTS):
            attempt = record.begin_attempt()
            try:
                async with aclosing(self._backend.stream(progress.remainder())) as parts:
                    # Only its start is taken in turn, or a slow reader would hold up the others.
                    part = await self._in_turn(number, anext, parts, None)
                    while part:
                        attempt.note_answer(part.stages)
                        yield progress.record(part)
                        part = await anext(parts, None)
            except ReplicaLost:
                await self._pause(attempt)
            except ModelyardError:
                attempt.note_answer(None)
                raise
            if progress.finished:
                return
        raise self._out_of_attempts()

    def _in_turn(self, attempt: int, function: Awaited, *arguments: object) -> Awaitable[Any]:
        if attempt < FIRST_LONE_ATTEMPT:
            return function(*arguments)
        return self._alone(function, *arguments)

    async def _alone(self, function: Awaited, *arguments: object) -> Any:
        async with self._lone_attempt:
            return await function(*arguments)

    async def _pause(self, attempt: Attempt) -> None:
        attempt.lost = time.monotonic()
        metrics.RETRIES.labels(self.name).inc()
        await asyncio.sleep(RETRY_PAUSE_SECONDS)

    def _out_of_attempts(self) -> InferenceFailed:
        return InferenceFailed(
            f"A replica of {self.name!r} died each of the {ATTEMPTS} times it ran this request."
        )

    @contextmanager
    def _admitted(
        self, operation: str, make_call: Callable[[], AnyCall]
    ) -> Iterator[tuple[AnyCall, CallRecord]]:
        """Gives the call a place in the queue, and counts how it ends."""
        record = CallRecord(self.name, operation)
        try:
            call = make_call()
            self._take_place(size := call.size)
            try:
                yield call, record
            finally:
                self.open_requests -= 1
                self._open_bytes -= size
            record.succeeded = True
        except Exception as error:
            record.error = error_kind(error)
            # The kind alone: a message may quote the prompt. Overload would flood the log.
            if not isinstance(error, Overloaded):
                logger.warning("%s on %s failed: %s", operation, self.name, record.error)
            raise
        finally:
            record.ended, labels = time.monotonic(), record.labels
            metrics.series(metrics.REQUESTS, *labels).inc()
            shared = labels[:2] if self.label == self.name else (self.label, "")
            record.histogram_labels = shared
            metrics.series(metrics.REQUEST_SECONDS, *shared).observe(record.ended - record.started)
            if record.error:
                metrics.ERRORS.labels(*labels, record.error).inc()

    def _take_place(self, size: int) -> None:
        limits = self._limits
        if self.open_requests >= limits.max_queued_requests:
            raise self._full(f"{self.open_requests} requests", "max_queued_requests")
        if self.open_requests and self._open_bytes + size > limits.max_queued_bytes:
            raise self._full(f"{self._open_bytes:,} bytes", "max_queued_bytes")
        self.open_requests += 1
        self._open_bytes += size

    def _full(self, waiting: str, setting: str) -> Overloaded:
        return Overloaded(
            f"Model {self.name!r} already has {waiting} waiting (limits.{setting}). "
            "Try again shortly."
        )

    def _deadline(self) -> float:
        return asyncio.get_running_loop().time() + self._limits.deadline_seconds

    async def _before(self, deadline: float, function: Awaited, *arguments: object) -> Any:
        if self._refusal is None:
            with suppress(TimeoutError):
                return await self._waits.wait(function(*arguments), deadline)
        # A copy, since raising adds to an error's traceback.
        raise copy.copy(self._refusal) or DeadlineExceeded(
            f"Model {self.name!r} did not answer within {self._limits.deadline_seconds:g} s "
            "(limits.deadline_seconds). /v1/status shows its state. "
            "For many rows, use `modelyard infer`."
        )
