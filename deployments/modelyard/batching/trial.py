"""Finding out whether a signature treats its rows independently, by trying it.

A graph does not say whether it mixes rows, nor on which axis of an output they come back. So the
same rows are run in different company and positions, and must get the same answers.
"""

from collections.abc import Callable, Sequence

import numpy as np

from modelyard.batching.rows import RowLayout
from modelyard.core.errors import ModelyardError
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, Tensors, string_tensor

# Of different lengths, to expose a model that pads to the longest text and reads the padding.
_SENTENCES = (
    "Why?",
    "My card has not arrived yet.",
    "The quick brown fox jumps over the lazy dog, and then it runs a long way home again.",
)


class Undecided(Exception):
    """The trial showed nothing: it could not be run, or its rows all got the same answer."""


def find_output_layout(
    run: Callable[[Tensors], Tensors], signature: Signature, sample: Tensors
) -> RowLayout | None:
    """Where each row's outputs are, or None if rows are not independent.

    `sample` is a real request, from which the trial's rows take their shapes and ranges.
    """
    inputs = RowLayout.of_inputs(signature)
    if signature.fixed_batch == 1:
        return _layout_of_lone_rows(run, inputs, sample)
    batches = _batches(signature.fixed_batch)
    size = max(map(max, batches)) + 1
    # Made-up rows differ more, but a model that parses its input accepts only real ones.
    for make_rows in (_made_up_rows, _real_rows):
        pool = {name: make_rows(sample[name], axis, size) for name, axis in inputs.axes.items()}
        try:
            answers = [run(inputs.take(pool, batch)) for batch in batches]
        except ModelyardError:
            continue
        return _layout(batches, answers)
    raise Undecided


def _layout_of_lone_rows(
    run: Callable[[Tensors], Tensors], inputs: RowLayout, sample: Tensors
) -> RowLayout | None:
    """Rows that run one at a time cannot mix, so all that is left to find is the axis."""
    try:
        answer = run(inputs.cut(sample, 0, 1))
    except ModelyardError:
        raise Undecided from None
    if not all(tensor.ndim and tensor.size for tensor in answer.values()):
        return None
    axis = max(inputs.axes.values())
    axes = {name: axis if t.shape[axis : axis + 1] == (1,) else 0 for name, t in answer.items()}
    return RowLayout(axes, {name: answer[name].shape[axes[name]] for name in answer})


def _batches(fixed: int | None) -> list[list[int]]:
    if fixed is None:
        return [[0, 1, 2, 3], [3], [2, 0]]
    # Half of the rows move, and meet new ones.
    moved = fixed // 2
    return [list(range(fixed)), [*range(fixed, 2 * fixed - moved), *reversed(range(moved))]]


def _real_rows(sample: Tensor, axis: int, size: int) -> Tensor:
    return sample.take(range(size), axis, mode="wrap")


def _made_up_rows(sample: Tensor, axis: int, size: int) -> Tensor:
    rows = _real_rows(sample, axis, size)
    random = np.random.default_rng(0)
    if rows.dtype == object:
        texts = (f"{_SENTENCES[i % len(_SENTENCES)]} {i}" for i in range(rows.size))
        return string_tensor(texts).reshape(rows.shape)
    if rows.dtype == bool:
        return random.random(rows.shape) < 0.5
    known = rows[np.isfinite(rows)].real.astype(np.float64)
    low, high = float(known.min(initial=0)), float(known.max(initial=1))
    # Integers may be indices, so they stay within the range that the sample shows to be valid.
    values = random.uniform(low, high, rows.shape)
    return (values.round() if rows.dtype.kind in "iu" else values).astype(rows.dtype)


def _layout(batches: list[list[int]], answers: list[Tensors]) -> RowLayout | None:
    axes, spans, informative = {}, {}, False
    for name, first in answers[0].items():
        for axis in range(first.ndim):
            span = first.shape[axis] // len(batches[0])
            layout = RowLayout({name: axis}, {name: span})
            if span and (rows := _rows_if_consistent(layout, batches, answers)):
                axes[name], spans[name] = axis, span
                informative |= not all(_same(rows[0], row, 0) for row in rows)
                break
        else:
            return None
    if not informative:
        raise Undecided
    return RowLayout(axes, spans)


def _rows_if_consistent(
    layout: RowLayout, batches: list[list[int]], answers: list[Tensors]
) -> list[Tensor]:
    """One output's rows in the first batch, if each is the same wherever else it was run."""
    (name,) = layout.axes
    if [layout.count(answer) for answer in answers] != [len(batch) for batch in batches]:
        return []
    first, *others = (
        {row: layout.cut(answer, place, place + 1)[name] for place, row in enumerate(batch)}
        for batch, answer in zip(batches, answers, strict=True)
    )
    tolerance = _tolerance(list(first.values()))
    repeats = ((first[row], other[row]) for other in others for row in other if row in first)
    return list(first.values()) if all(_same(*pair, tolerance) for pair in repeats) else []


def _tolerance(rows: Sequence[Tensor]) -> float:
    """Room for rounding, which differs between kernels: small beside how rows differ."""
    if rows[0].dtype.kind != "f":
        return 0
    finite = np.nan_to_num(np.stack(rows).astype(np.float64), posinf=0, neginf=0)
    spread, scale = np.ptp(finite, axis=0).max(initial=0), np.abs(finite).max(initial=0)
    return float(1e-4 * spread + 16 * float(np.finfo(rows[0].dtype).eps) * scale)


def _same(left: Tensor, right: Tensor, tolerance: float) -> bool:
    if left.shape != right.shape or left.dtype.kind != "f":
        return np.array_equal(left, right)
    return np.allclose(left, right, rtol=0, atol=tolerance, equal_nan=True)
