"""Answers the calls to one model, from the versions that its host lends."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractContextManager, aclosing, nullcontext

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import (
    Call,
    Completions,
    DescribeCall,
    GenerateCall,
    Reply,
    ScoreCall,
    TimedReply,
)
from modelyard.core.errors import ModelyardError
from modelyard.core.generation import Piece
from modelyard.core.status import HostStatus
from modelyard.core.timing import Stopwatch
from modelyard.hosting.host import ModelHost
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.serve.logs import as_client_error
from modelyard.serve.plain_generator import PlainGenerator
from modelyard.serve.predictor import Predictor
from modelyard.serve.sampling import Sampling

_UNWATCHED = nullcontext()


class Answering:
    def __init__(
        self,
        host: ModelHost[LoadedModel],
        config: ModelConfig,
        gpu: float,
        generator: type[PlainGenerator] = PlainGenerator,
    ) -> None:
        self._host, self._generator = host, generator(config.batch_size_on(gpu))
        self._predictor = Predictor(config.batch_size, host.limits.deadline_seconds, host.hold)
        self._process = f"{socket.gethostname()}:{os.getpid()}"
        self._candidate = config.candidate
        self._sampling = Sampling(host, config, gpu) if config.shadow or config.capture else None

    def set_limits(self, limits: Limits) -> None:
        self._host.limits = limits
        self._predictor.hung_after_seconds = limits.deadline_seconds

    async def answer(self, calls: Sequence[Call]) -> list[Reply]:
        """Errors are returned, not raised, so that each belongs to its own call."""
        if len(calls) == 1:
            return [await self._reply(calls[0], 1)]
        return await asyncio.gather(*[self._reply(call, len(calls)) for call in calls])

    async def stream(self, call: GenerateCall) -> AsyncGenerator[Completions | ModelyardError]:
        sampling, model, started = self._sampling, None, time.monotonic()
        pieces: list[Piece] = []
        try:
            with self._host.lease(call.version) as model, self._live(call):
                _, generator = self._runners(model)
                parts = generator.stream(model, call, Stopwatch(1, self._process))
                async with aclosing(parts):
                    async for part in parts:
                        pieces += part.pieces if sampling else ()
                        yield part
        except Exception as error:
            failure = as_client_error(error)
            if sampling and model:
                sampling.offer(model, call, failure, started)
            yield failure
        finally:  # Its reader may leave as soon as it has the last part.
            if sampling and model:
                sampling.offer_stream(model, call, pieces, started)

    def with_samples(self, status: HostStatus) -> HostStatus:
        """With how the shadow and the capture are doing. Any thread may ask."""
        return self._sampling.fill(status) if self._sampling else status

    def close(self) -> None:
        """On any thread, once its calls have ended. Blocks while captured requests are written."""
        if self._sampling:
            self._sampling.close()

    def check_health(self) -> None:
        self._predictor.check_health()
        if self._sampling:
            self._sampling.check_health()
        with self._host.hold() as models:
            for model in models:
                if model.version != self._candidate:
                    model.check_health()

    async def _reply(self, call: Call, calls_together: int) -> Reply:
        model, started, stopwatch = None, time.monotonic(), Stopwatch(calls_together, self._process)
        try:
            with self._host.lease(call.version) as model, self._live(call):
                reply = TimedReply(await self._answer_one(model, call, stopwatch), model.version)
        except Exception as error:
            reply = TimedReply(as_client_error(error), model.version if model else None)
        reply.stages = stopwatch.read()
        if self._sampling and model:
            self._sampling.offer(model, call, reply.answer, started)
        return reply

    def _live(self, call: Call) -> AbstractContextManager[None]:
        return self._sampling.live(call) if self._sampling else _UNWATCHED

    def _runners(self, model: LoadedModel) -> tuple[Predictor, PlainGenerator]:
        if self._sampling and (own := self._sampling.runner_for(model)):
            return own.predictor, own.generator
        return self._predictor, self._generator

    async def _answer_one(self, model: LoadedModel, call: Call, stopwatch: Stopwatch) -> object:
        predictor, generator = self._runners(model)
        match call:
            case DescribeCall():
                return model.describe(self._host.status.versions)
            case GenerateCall():
                return await generator.complete(
                    model, call, self._host.limits.max_answer_bytes, stopwatch
                )
            case ScoreCall():
                return await generator.score(model, call, stopwatch)
        return await predictor.answer(model, call, self._host.limits, stopwatch)
