"""What a replica does with a call besides answering it: a shadow's copy, and capture."""

import logging
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from modelyard.config.schema import ModelConfig
from modelyard.core.calls import Call, Completions, DescribeCall, GenerateCall, ScoreCall
from modelyard.core.errors import error_kind
from modelyard.core.generation import Piece
from modelyard.core.status import HostStatus
from modelyard.hosting.capture.capture import Capture
from modelyard.hosting.exchange import Exchange
from modelyard.hosting.host import ModelHost
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.hosting.shadow.shadow import Shadow
from modelyard.serve.plain_generator import PlainGenerator, joined_by_index
from modelyard.serve.predictor import Predictor

logger = logging.getLogger(__name__)


class CandidateRunner:
    """For the shadow's version: its copies, and the requests that name it.

    One thread must make all of a runtime's calls, and a slow candidate must not hold the live one.
    """

    def __init__(self, host: ModelHost[LoadedModel], batch_size: int, slots: int) -> None:
        self._host, self.generator = host, PlainGenerator(slots)
        self.predictor = Predictor(
            batch_size, host.limits.deadline_seconds, lambda one: host.hold(one.original or one)
        )

    @property
    def is_running(self) -> bool:
        return self.predictor.is_running

    async def answer(self, model: LoadedModel, call: Call) -> object:
        limits = self._host.limits
        if isinstance(call, GenerateCall):
            return await self.generator.complete(model, call, limits.max_answer_bytes)
        if isinstance(call, ScoreCall):
            return await self.generator.score(model, call)
        return await self.predictor.answer(model, call, limits)

    def check_health(self) -> None:
        self.predictor.hung_after_seconds = self._host.limits.deadline_seconds
        self.predictor.check_health()


class Sampling:
    """Only a model whose config has `shadow` or `capture` has one."""

    def __init__(self, host: ModelHost[LoadedModel], config: ModelConfig, gpu: float) -> None:
        self._config, self._runner, self._shadow = config, None, None
        if config.shadow:
            self._runner = CandidateRunner(host, config.batch_size, config.batch_size_on(gpu))
            self._shadow = Shadow(host, config, config.batch_size_on(gpu), self._runner)
        self._capture = Capture(host.name, config.capture) if config.capture else None

    def runner_for(self, model: LoadedModel) -> CandidateRunner | None:
        shadow = self._config.shadow
        return self._runner if shadow and model.version == shadow.version else None

    def live(self, call: Call) -> AbstractContextManager[None]:
        return self._shadow.live(call) if self._shadow else nullcontext()

    def offer(self, model: LoadedModel, call: Call, answer: object, started: float) -> None:
        """Never raises: the call has its answer, whatever becomes of this."""
        if isinstance(call, DescribeCall):
            return
        exchange = Exchange(model, call, answer, time.monotonic() - started)
        for taker in (self._shadow, self._capture):
            try:
                if taker:
                    taker.offer(exchange)
            except Exception as error:
                logger.warning("A request could not be sampled: %s", error_kind(error))

    def offer_stream(
        self, model: LoadedModel, call: GenerateCall, pieces: list[Piece], started: float
    ) -> None:
        """Only a whole one counts: not one that was cut short, or begun by another replica."""
        ends = sum(piece.finish_reason is not None for piece in pieces)
        if ends == len(call.requests) and not call.requests[0].already_generated:
            self.offer(model, call, Completions(joined_by_index(pieces), model.version), started)

    def fill(self, status: HostStatus) -> HostStatus:
        """Any thread may ask."""
        shadow = self._shadow.status if self._shadow and status.state != "loading" else None
        capture = self._capture.status if self._capture else None
        return replace(status, shadow=shadow, capture=capture)

    def check_health(self) -> None:
        """A version that only shadows is no reason to end the replica. Its status tells of it."""
        if self._runner and self._config.candidate is None:
            self._runner.check_health()

    def close(self) -> None:
        if self._shadow:
            self._shadow.close()
        if self._capture:
            self._capture.flush()
