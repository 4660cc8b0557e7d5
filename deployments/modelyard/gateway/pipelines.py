"""Runs a pipeline: each step starts as soon as those that it refers to have ended."""

import asyncio
import time
from typing import Any, NamedTuple

from modelyard.config.pipelines import INPUTS, Condition, Pipeline, Step
from modelyard.config.references import fill, references_in
from modelyard.core.errors import (
    DeadlineExceeded,
    InvalidRequest,
    ModelyardError,
    NotFound,
    error_kind,
    excerpt,
)
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.steps import STEP_CALLS
from modelyard.telemetry.timeline import begin_step


class PipelineResult(NamedTuple):
    outputs: dict[str, Any]
    step_seconds: dict[str, float]
    """Without the steps that were skipped."""


async def run_pipeline(gateway: Gateway, name: object, inputs: object) -> PipelineResult:
    pipelines = gateway.config.pipelines
    if not isinstance(name, str) or name not in pipelines:
        known = ", ".join(pipelines) or "none"
        raise NotFound(f"There is no pipeline {excerpt(name)}. The pipelines are: {known}.")
    run = _Run(gateway, pipelines[name], _checked_inputs(pipelines[name], inputs))
    with gateway.admitted():
        return await run.finish()


def _checked_inputs(pipeline: Pipeline, inputs: object) -> dict[str, Any]:
    expected = f"The pipeline's inputs are: {', '.join(pipeline.inputs)}."
    if not isinstance(inputs, dict):
        raise InvalidRequest(f"The inputs should be an object, got {excerpt(inputs)}. {expected}")
    if unknown := [name for name in inputs if name not in pipeline.inputs]:
        raise InvalidRequest(f"{excerpt(unknown[0])}: is unknown. {expected}")
    filled = pipeline.defaults | inputs
    if missing := [name for name in pipeline.inputs if name not in filled]:
        raise InvalidRequest(f"{', '.join(missing)}: is required. {expected}")
    return filled


class _Run:
    def __init__(self, gateway: Gateway, pipeline: Pipeline, inputs: dict[str, Any]) -> None:
        self._gateway, self._pipeline = gateway, pipeline
        self._results: dict[str, Any] = {INPUTS: inputs}
        """A skipped step's is None."""
        self._ended = {name: asyncio.Event() for name in pipeline.steps}
        self._seconds: dict[str, float] = {}

    async def finish(self) -> PipelineResult:
        deadline = self._gateway.limits.deadline_seconds
        try:
            # The first step to fail cancels the others.
            async with asyncio.timeout(deadline), asyncio.TaskGroup() as group:
                for name, step in self._pipeline.steps.items():
                    group.create_task(self._run_step(name, step))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        except TimeoutError:
            late = ", ".join(name for name, ended in self._ended.items() if not ended.is_set())
            raise DeadlineExceeded(
                f"Steps {late} did not end within {deadline:g} s (limits.deadline_seconds)."
            ) from None
        return PipelineResult(fill(self._pipeline.outputs, self._results), self._seconds)

    async def _run_step(self, name: str, step: Step) -> None:
        for needed in step.needs:
            await self._ended[needed].wait()
        self._results[name] = None
        try:
            if self._should_run(step):
                await self._call(name, step)
        except ModelyardError as error:
            raise type(error)(f"Step {name!r}: {error}") from None
        self._ended[name].set()

    async def _call(self, name: str, step: Step) -> None:
        timeline = begin_step(name, "generate" if step.call == "chat" else step.call, step.model)
        try:
            arguments = fill(step.args, self._results)
            call = STEP_CALLS[step.call]
            self._results[name] = await call(self._gateway, step.model, **arguments)
        except Exception as error:
            timeline.error = error_kind(error)
            raise
        finally:
            timeline.ended = time.monotonic()
        self._seconds[name] = timeline.ended - timeline.started

    def _should_run(self, step: Step) -> bool:
        if any(self._results[source] is None for _, (source, *_) in references_in(step.args)):
            return False
        return step.when is None or _holds(step.when, fill(step.when.value, self._results))


def _holds(condition: Condition, value: object) -> bool:
    if not isinstance(value, str | int | float | None):
        raise InvalidRequest(f"when.value: should be one number or text, got {excerpt(value)}")
    if condition.one_of is not None and value not in condition.one_of:
        return False
    if condition.none_of is not None and value in condition.none_of:
        return False
    if condition.below is None and condition.above is None:
        return True
    if isinstance(value, str):
        raise InvalidRequest(f"when.value: should be a number, got {excerpt(value)}")
    return (
        value is not None
        and (condition.below is None or value < condition.below)
        and (condition.above is None or value > condition.above)
    )
