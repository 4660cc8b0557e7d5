"""Keeping one record's fault to that record."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from modelyard.batching.runner import BatchRunner, Work
from modelyard.core.errors import InferenceFailed, InvalidRequest, ModelyardError, TooLarge
from modelyard.core.tensors import Tensors
from modelyard.hosting.tensor_model import Plan
from modelyard.offline.records import Answer

RECORD_FAULTS = (InvalidRequest, InferenceFailed, TooLarge)
"""Any other error, such as a model that has gone away, ends the job and spoils no record."""

Input = TypeVar("Input")
Advance = Callable[[int], None]
"""Told how many more records are done."""


def run_works(runner: BatchRunner, works: Sequence[Work]) -> list[Tensors]:
    """Raises the first failure, for `run_isolating` to find its record."""
    outputs = []
    for outcome in runner.run(works):
        if isinstance(outcome, ModelyardError):
            raise outcome
        outputs.append(outcome)
    return outputs


def run_plans(plans: Sequence[Plan]) -> list[Any]:
    outputs = run_works(plans[0].runner, [plan.work for plan in plans])
    return [plan.finish(own) for plan, own in zip(plans, outputs, strict=True)]


def run_isolating(
    run: Callable[[Sequence[Input]], Sequence[Answer]], batch: Sequence[Input], retry: bool = True
) -> list[Answer]:
    """Run a batch; if it fails, halve it until each record at fault is alone."""
    try:
        return list(run(batch))
    except RECORD_FAULTS as error:
        if retry and isinstance(error, InferenceFailed):
            # The runtime's process may have been killed. Halves could round differently.
            return run_isolating(run, batch, retry=False)
        if len(batch) == 1:
            return [error]
    half = len(batch) // 2
    return run_isolating(run, batch[:half], False) + run_isolating(run, batch[half:], False)
