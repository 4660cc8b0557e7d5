"""Now and then reruns one row of a batch alone, since real rows may differ from the probe's."""

import random

from modelyard.batching.agreement import (
    HALF_ROUNDING,
    ROUNDING,
    agree,
    is_float,
    last_digits,
    magnitude,
)
from modelyard.batching.batch_probe import ProbedLayout, Run
from modelyard.batching.rows import RowLayout
from modelyard.core.errors import ModelyardError
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, Tensors

BATCHES_PER_CHECK = 128
"""A row alone costs at most what its batch does, so checks take under 1% of the model's time."""

_FIRST_CHECK = 4
_SMALL_BATCH = 8


class Mismatch(Exception):
    """A row's answer in a batch is not its answer alone. The argument is the output's name."""


class LiveCheck:
    """For one signature. Batches are counted, not timed, so that a job's runs repeat exactly."""

    def __init__(self, run: Run, signature: Signature) -> None:
        self._run = run
        self._inputs = RowLayout.of_inputs(signature)
        self._copies = signature.fixed_batch or 1
        self._random = random.Random(0)
        self._batches = 0
        self._due = _FIRST_CHECK
        self._largest = _SMALL_BATCH

    def is_due(self, rows: int) -> bool:
        """Often at first, and whenever batches have doubled in size."""
        self._batches += 1
        if rows > self._largest:
            self._largest = 1 << (rows - 1).bit_length()
        elif self._batches >= self._due:
            self._due = self._batches + min(self._batches, BATCHES_PER_CHECK)
        else:
            return False
        return True

    def check(self, inputs: Tensors, answer: Tensors, outputs: ProbedLayout) -> None:
        """Raises `Mismatch`. A run that fails shows nothing."""
        size = outputs.count(answer) or 0
        row = self._choose_row(inputs, size)
        batched = outputs.cut(answer, row, row + 1)
        try:
            alone = self._run(self._inputs.take(inputs, [row] * self._copies))
            if stray := alone.keys() ^ batched.keys():
                raise Mismatch(min(stray))
            if self._copies > 1:
                alone = outputs.cut(alone, 0, 1)
            if differing := _differing(alone, batched, outputs, ROUNDING):
                # A batch of the row's copies uses the same kernels, without the other rows.
                copies = self._run(self._inputs.take(inputs, [row] * size))
                if not _is_rounding(alone, batched, outputs.cut(copies, row, row + 1), outputs):
                    raise Mismatch(differing[0])
        except ModelyardError:
            return

    def _choose_row(self, inputs: Tensors, size: int) -> int:
        """Half of the time the shortest string, which padding would change the most."""
        for name, axis in self._inputs.axes.items():
            if inputs[name].dtype == object and self._random.random() < 0.5:
                rows = inputs[name].swapaxes(0, axis).reshape(size, -1)
                return min(range(size), key=lambda row: sum(map(len, rows[row])))
        return self._random.randrange(size)


def _differing(alone: Tensors, batched: Tensors, outputs: ProbedLayout, share: float) -> list[str]:
    def tolerance(name: str, value: Tensor) -> float:
        return share * (outputs.spreads[name] + magnitude(value)) + last_digits(value)

    return [n for n, value in alone.items() if not agree(value, batched[n], tolerance(n, value))]


def _is_rounding(
    alone: Tensors, batched: Tensors, among_copies: Tensors, outputs: ProbedLayout
) -> bool:
    """Whether the neighbours changed nothing, and the batch's size no more than rounding can."""
    if _differing(among_copies, batched, outputs, ROUNDING):
        return False
    floats = {name: value for name, value in alone.items() if is_float(value)}
    # Labels and indices may change too, where rounding breaks a tie between scores.
    rounded = any(not agree(value, batched[name], 0) for name, value in floats.items())
    return rounded and not _differing(floats, batched, outputs, HALF_ROUNDING)
