"""A replica's tensor side: encoders, classifiers and any graph, batched onto one thread."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from modelyard.batching.rows import RowLayout, RowsDoNotLineUp
from modelyard.batching.runner import BatchRunner, Outcome, Work
from modelyard.config.schema import Limits
from modelyard.core.calls import Call, Embeddings, PairScores, RerankCall, TextCall
from modelyard.core.errors import ModelUnavailable, ModelyardError
from modelyard.core.tensors import Tensors
from modelyard.core.timing import HOOK_CLOCK, Stopwatch
from modelyard.hosting.batch_queue import BatchQueue
from modelyard.hosting.decoding_queue import DecodingQueue
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.hosting.tensor_model import Plan
from modelyard.hosting.turns import FIRST_TURN_ROWS, Forecast, row_costs
from modelyard.telemetry import metrics

# However fast the model, a turn has no more batches than this.
BATCHES_PER_TURN = 4
# Less than this is tokenised on the event loop: a thread would cost more than it saves.
INLINE_CHARACTERS = 4096
INLINE_BYTES = 65_536
# A short deadline is a client's patience, and says nothing of how long a sound batch takes.
LEAST_HANG_SECONDS = 120.0
_DEFAULTS = Limits()

Result = TypeVar("Result")


class Predictor:
    def __init__(
        self,
        batch_size: int,
        hung_after_seconds: float,
        hold: Callable[[LoadedModel], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """`hold` keeps a model loaded, though the callers that it runs for may all leave."""
        self._batch_size, self._hold = batch_size, hold
        self.hung_after_seconds = hung_after_seconds
        self._running_since: float | None = None
        self._model_thread = ThreadPoolExecutor(1, thread_name_prefix="model")
        self._queue = BatchQueue(self._run_batch, batch_size)
        self._decoding = DecodingQueue()

    @property
    def is_running(self) -> bool:
        return self._running_since is not None

    def check_health(self) -> None:
        since, longest = self._running_since, max(self.hung_after_seconds, LEAST_HANG_SECONDS)
        if since is not None and time.monotonic() - since > longest:
            raise ModelUnavailable(f"A batch has run for over {longest:g} s.")

    async def answer(
        self,
        model: LoadedModel,
        call: Call,
        limits: Limits = _DEFAULTS,
        stopwatch: Stopwatch | None = None,
    ) -> object:
        stopwatch = stopwatch or Stopwatch()
        if not model.tensor.may_decode(call):
            return await self._answer(model, call, limits, stopwatch, self._is_small(call))
        size = await asyncio.to_thread(stopwatch.preprocessing, model.tensor.decoding_bytes, call)
        async with self._decoding.room_for(size):
            return await self._answer(model, call, limits, stopwatch, is_small=False)

    async def _answer(
        self, model: LoadedModel, call: Call, limits: Limits, stopwatch: Stopwatch, is_small: bool
    ) -> object:
        make_plan, most_bytes = model.tensor.plan, limits.max_answer_bytes
        if is_small:
            plan = stopwatch.preprocessing(make_plan, call, most_bytes)
            if plan.text_output:
                outputs = await self._run_rows(model, call, plan, limits, stopwatch)
            else:
                outputs, _ = await self._run(model, plan.work, stopwatch)
            answer = stopwatch.postprocessing(plan.finish, outputs)
        else:
            plan = await asyncio.to_thread(stopwatch.preprocessing, make_plan, call, most_bytes)
            outputs = await self._run_rows(model, call, plan, limits, stopwatch)
            answer = await asyncio.to_thread(stopwatch.postprocessing, plan.finish, outputs)
        if isinstance(answer, Embeddings | PairScores):
            metrics.TOKENS.labels(*model.metric_labels, "prompt").inc(answer.tokens)
        return answer

    def _is_small(self, call: Call) -> bool:
        most = INLINE_CHARACTERS if isinstance(call, TextCall) else INLINE_BYTES
        # A cross-encoder reads the query again with each document.
        size = call.size + (len(call.query) * call.rows if isinstance(call, RerankCall) else 0)
        return size < most and call.rows <= self._batch_size

    async def _run_rows(
        self, model: LoadedModel, call: Call, plan: Plan, limits: Limits, stopwatch: Stopwatch
    ) -> Tensors:
        """In turns, if its rows are independent. If not, texts run singly, and tensors whole."""
        work, find_layout = plan.work, model.tensor.runner.output_layout
        may_cut = plan.text_output or work.rows > (work.signature.fixed_batch or FIRST_TURN_ROWS)
        if may_cut and (layout := await self._on_model(model, find_layout, work)):
            with suppress(RowsDoNotLineUp):
                return await self._run_in_turns(model, call, work, layout, limits, stopwatch)
        parts: list[Tensors] = []
        forecast = Forecast(limits.deadline_seconds)
        for part in plan.parts():
            parts.append((await self._run(model, part, stopwatch))[0])
            forecast.check(work.rows - len(parts))
        return plan.join(parts)

    async def _run_in_turns(
        self,
        model: LoadedModel,
        call: Call,
        work: Work,
        layout: RowLayout,
        limits: Limits,
        stopwatch: Stopwatch,
    ) -> Tensors:
        """Each turn goes to the back of the queue, where it can also be cancelled."""
        fixed, speed = work.signature.fixed_batch, model.tensor.speeds[work.signature.name]
        most_rows = BATCHES_PER_TURN * (fixed or self._batch_size)
        costs, forecast = row_costs(call, work.rows), Forecast(limits.deadline_seconds)
        parts, start, mismatches = [], 0, model.tensor.runner.mismatches
        while start < work.rows:
            stop = start + speed.rows_for_turn(costs[start : start + most_rows], fixed)
            outputs, seconds = await self._run(model, work.cut(start, stop), stopwatch)
            if layout.count(outputs) != stop - start or model.tensor.runner.mismatches > mismatches:
                raise RowsDoNotLineUp
            parts.append(outputs)
            speed.record(costs[start:stop].sum(), seconds)
            forecast.check(costs[stop:].sum())
            start = stop
        return await asyncio.to_thread(stopwatch.postprocessing, layout.join, parts)

    async def _run(
        self, model: LoadedModel, work: Work, stopwatch: Stopwatch
    ) -> tuple[Tensors, float]:
        """Gives the outputs, and the work's share of its batch's time."""
        outcome, seconds = await self._queue.submit(model, (work, time.monotonic(), stopwatch))
        if isinstance(outcome, ModelyardError):
            raise outcome
        return outcome, seconds

    async def _run_batch(
        self, model: LoadedModel, items: list[tuple[Work, float, Stopwatch]]
    ) -> list[tuple[Outcome, float]]:
        started, works = time.monotonic(), [work for work, _, _ in items]
        waits = metrics.series(metrics.QUEUE_SECONDS, *model.metric_labels)
        for _, since, _ in items:
            waits.observe(started - since)
        runner = model.tensor.runner
        mismatches_before = runner.mismatches
        outcomes, stages = await self._on_model(model, partial(_run_timed, runner), works)
        if found := runner.mismatches - mismatches_before:
            metrics.BATCH_MISMATCHES.labels(*model.metric_labels).inc(found)
        rows, seconds = sum(work.rows or 1 for work in works), time.monotonic() - started
        metrics.series(metrics.BATCH_SIZE, *model.metric_labels).observe(rows)
        metrics.series(metrics.COMPUTE_SECONDS, *model.metric_labels).observe(seconds)
        for _, _, stopwatch in items:
            stopwatch.add_batch(rows, *stages)
        shares = (seconds * work.rows / rows for work in works)
        return list(zip(outcomes, shares, strict=True))

    async def _on_model(
        self, model: LoadedModel, function: Callable[[Any], Result], argument: object
    ) -> Result:
        def timed() -> Result:
            self._running_since = time.monotonic()
            try:
                return function(argument)
            finally:
                self._running_since = None

        hold = ExitStack()
        hold.enter_context(self._hold(model))
        running = self._model_thread.submit(timed)
        running.add_done_callback(lambda _: hold.close())
        return await asyncio.wrap_future(running)


def _run_timed(
    runner: BatchRunner, works: list[Work]
) -> tuple[list[Outcome], tuple[float, float, float]]:
    """Also gives the seconds in the `preprocess` hook, in the model, and in `postprocess`."""
    HOOK_CLOCK.preprocess = HOOK_CLOCK.postprocess = 0.0
    started = time.monotonic()
    outcomes = runner.run(works)
    before, after = HOOK_CLOCK.preprocess, HOOK_CLOCK.postprocess
    return outcomes, (before, time.monotonic() - started - before - after, after)
