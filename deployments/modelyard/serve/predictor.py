"""The replica of a tensor model: an encoder, a classifier, or any graph."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ray import serve

from modelyard.batching.rows import RowsDoNotLineUp
from modelyard.batching.runner import BatchRunner, Outcome, Work
from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import Call, DescribeCall, GenerateCall, TextCall
from modelyard.core.errors import ModelUnavailable, ModelyardError
from modelyard.core.tensors import Tensors
from modelyard.hosting.tensor_model import Plan, TensorModel
from modelyard.serve.replica import Replica

# A large request goes to the back of the queue after this many batches. Others then get their
# turn, and it can be cancelled.
BATCHES_PER_TURN = 4
# Less than this is tokenised on the event loop: a thread would cost more than it saves.
INLINE_CHARACTERS = 4096

Result = TypeVar("Result")


class Predictor(Replica[TensorModel]):
    async def __init__(self, name: str, config: ModelConfig, limits: Limits) -> None:  # type: ignore[misc]
        self._model_thread = ThreadPoolExecutor(1, thread_name_prefix="model")
        self._running_since: float | None = None
        self._hung_after_seconds = limits.deadline_seconds
        self._run_batched.set_max_batch_size(config.batch_size)  # type: ignore[attr-defined]
        await self.start(name, config, limits)

    def wrap(self, version: int, runtime: Any) -> TensorModel:
        return TensorModel(self.name, version, self.config, runtime)

    def check_health(self) -> None:
        """No one still waits for a batch that has outlasted the deadline."""
        since = self._running_since
        if since is not None and time.monotonic() - since > self._hung_after_seconds:
            raise ModelUnavailable(f"A batch has run for over {self._hung_after_seconds:g} s.")

    async def answer_one(self, call: Call) -> object:
        with self.host.lease(call.version) as model:
            if isinstance(call, DescribeCall):
                return model.describe(self.host.status.versions)
            if self._is_small(call):
                plan = model.plan(call)
                return plan.finish(await self._run(plan.runner, plan.work))
            plan = await asyncio.to_thread(model.plan, call)
            return await asyncio.to_thread(plan.finish, await self._run_in_turns(plan))

    async def stream(self, call: GenerateCall) -> Any:
        """Only ever yields the reason why a tensor model cannot generate."""
        yield (await self.answer([call]))[0]

    def _is_small(self, call: Call) -> bool:
        texts = call.texts if isinstance(call, TextCall) else ()
        return call.rows <= self.config.batch_size and sum(map(len, texts)) < INLINE_CHARACTERS

    async def _run_in_turns(self, plan: Plan) -> Tensors:
        runner, work = plan.runner, plan.work
        turn = BATCHES_PER_TURN * (work.signature.fixed_batch or runner.max_batch_size)
        if work.rows > turn and (layout := await self._on_model(runner.output_layout, work)):
            parts = [work.cut(start, start + turn) for start in range(0, work.rows, turn)]
            outputs = [await self._run(runner, part) for part in parts]
            try:
                if [layout.count(output) for output in outputs] == [part.rows for part in parts]:
                    return layout.join(outputs)
            except RowsDoNotLineUp:
                pass
        return await self._run(runner, work)

    async def _run(self, runner: BatchRunner, work: Work) -> Tensors:
        outcome: Outcome = await self._run_batched((runner, work))
        if isinstance(outcome, ModelyardError):
            raise outcome
        return outcome

    # No waiting for company: a batch is whatever arrived while the last one ran.
    @serve.batch(batch_wait_timeout_s=0)
    async def _run_batched(self, items: list[tuple[BatchRunner, Work]]) -> list[Outcome]:
        by_version: dict[BatchRunner, list[Work]] = defaultdict(list)
        for runner, work in items:
            by_version[runner].append(work)
        outcomes: dict[Work, Outcome] = {}
        for runner, works in by_version.items():
            outcomes.update(zip(works, await self._on_model(runner.run, works), strict=True))
        return [outcomes[work] for _, work in items]

    async def _on_model(self, function: Callable[[Any], Result], argument: object) -> Result:
        def timed() -> Result:
            self._running_since = time.monotonic()
            try:
                return function(argument)
            finally:
                self._running_since = None

        return await asyncio.get_running_loop().run_in_executor(self._model_thread, timed)
