"""Answers the calls to one model, from the versions that its host lends."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import Call, Completions, DescribeCall, GenerateCall, Reply, ScoreCall
from modelyard.core.errors import ModelyardError
from modelyard.hosting.host import ModelHost
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.serve.logs import as_client_error
from modelyard.serve.plain_generator import PlainGenerator
from modelyard.serve.predictor import Predictor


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

    def set_limits(self, limits: Limits) -> None:
        self._host.limits = limits
        self._predictor.hung_after_seconds = limits.deadline_seconds

    async def answer(self, calls: Sequence[Call]) -> list[Reply]:
        """Errors are returned, not raised, so that each belongs to its own call."""
        if len(calls) == 1:
            return [await self._reply(calls[0])]
        return await asyncio.gather(*map(self._reply, calls))

    async def stream(self, call: GenerateCall) -> AsyncGenerator[Completions | ModelyardError]:
        try:
            with self._host.lease(call.version) as model:
                async with aclosing(self._generator.stream(model, call)) as parts:
                    async for part in parts:
                        yield part
        except Exception as error:
            yield as_client_error(error)

    def check_health(self) -> None:
        self._predictor.check_health()
        with self._host.hold() as models:
            for model in models:
                model.check_health()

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
                return await self._generator.complete(
                    model, call, self._host.limits.max_answer_bytes
                )
            case ScoreCall():
                return await self._generator.score(model, call)
        return await self._predictor.answer(model, call, self._host.limits)
