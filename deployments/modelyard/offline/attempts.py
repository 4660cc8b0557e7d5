"""Keeping one record's fault to that record."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from modelyard.core.errors import InferenceFailed, InvalidRequest, TooLarge
from modelyard.offline.records import Answer

RECORD_FAULTS = (InvalidRequest, InferenceFailed, TooLarge)
"""Any other error, such as a model that has gone away, ends the job and spoils no record."""

Input = TypeVar("Input")
Advance = Callable[[int], None]
"""Told how many more records are done."""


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
