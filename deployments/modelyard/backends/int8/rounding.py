"""Rounds a product's inputs to whole steps, as finely as its integer sums allow.

Wide steps have 16 bits and one size for a row. Narrow steps have 8 bits and a size for each group
of 64. The instruction for those wants unsigned weights, so 128 is added to each, and it sums in 16
bits: inputs 0, 1, 4, 5, ... of a group in one strand, and the rest in another. Nothing overflows:

- A pair of steps is at most 128 in size, and a weight at most 255.
- A strand starts at -128 times the sum of its steps. It may wrap around on the way, but it ends on
  the true sum, which is at most the length of its weights times the length of its steps.

With VNNI a group has one sum of 32 bits. The steps are the same, so the product is too.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from modelyard.backends.int8.elementwise import f32
from modelyard.backends.int8.jit import inlined, kernel
from modelyard.backends.int8.vectors import F32, HAS_VNNI, I8, I16, I32, I64, opened
from modelyard.core.tensors import Tensor

GROUP = 64
WIDE_WORDS = GROUP // 2
NARROW_WORDS = GROUP // 4 + 2
"""A narrow group as 32-bit words: its steps, where its sums start, and its step size."""

_LARGEST_STEP = 2**15 - 2
# Rounding can at most double a row's total, and each step of it meets a weight of up to 127.
_LARGEST_TOTAL = 2**31 // (2 * 127) - 1

# These three are before rounding, which adds up to 1 to a pair and under 3 to a strand's length.
_LARGEST_PAIR = 126.9
_LONGEST_WEIGHTS = 200
_LONGEST_STEPS = (2**15 - 1) // (_LONGEST_WEIGHTS + 3) - 3
_SMALLEST_SIZE = 1e-30
_SMALLEST_NARROW = 1e-15  # a strand's length comes from squares, which must not underflow


def narrow_weight_step(weights: Tensor) -> Tensor:
    """[outputs, inputs] -> for each output, the finest step that keeps its strands short enough."""
    padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % GROUP)])
    # [quad, place in a pair, strand, group]. NumPy sums leading axes many times faster.
    squares = np.square(padded.reshape(-1, GROUP // 4, 2, 2).transpose(1, 3, 2, 0), order="C")
    longest: Tensor = np.sqrt(squares.sum(1).sum(0).max(0).reshape(len(weights), -1).max(1))
    return longest / _LONGEST_WEIGHTS


@inlined
def step_size_for(values: Tensor, largest_total: np.float32) -> np.float32:
    """The finest with which each value fits 16 bits. NaN, if one of them is not finite."""
    total, peak_bits = f32(0), np.int32(0)
    for n in range(len(values)):
        size = abs(values[n])
        total += size
        peak_bits = max(peak_bits, f32(size).view(np.int32))  # floats' `max` is not vectorised
    peak = np.int32(peak_bits).view(f32)
    size = max(peak / f32(_LARGEST_STEP), total / largest_total, f32(_SMALLEST_SIZE))
    return f32(size if np.isfinite(total) else np.nan)


@kernel("f4(f4[::1], i4[:, :, ::1], i8)")
def round_wide(values: Tensor, words: Tensor, row: int) -> np.float32:
    """Fills `words[:, row]`, and returns the step's size."""
    steps = words.view(np.int16)
    size: np.float32 = step_size_for(values, f32(_LARGEST_TOTAL))
    per_step = f32(1) / size
    for group in range(len(steps)):
        source = values[group * GROUP :]
        for n in range(GROUP):
            steps[group, row, n] = np.int32(np.rint(source[n] * per_step))
    return size


@intrinsic
def _round_group(_: Any, values: Any, words: Any, number: Any, row: Any) -> Any:
    def write(*call: Any) -> None:
        code, (values, words, number, row) = opened(*call)

        def by_strand(add: Any, vector: Any) -> Any:
            return add(*code.pairs(code.fold(add, vector, 4)))

        group = code.read(values, I64(0), ir.VectorType(F32, GROUP), number)
        pairs = code.fold(code.larger, code.fadd(*code.pairs(code.intrinsic("fabs", group))), 2)
        lengths = code.intrinsic("sqrt", by_strand(code.fadd, code.fmul(group, group)))
        needed = code.larger(
            code.multiply_add(pairs, pairs.type(1 / _LARGEST_PAIR), pairs.type(_SMALLEST_NARROW)),
            code.fmul(lengths, lengths.type(1 / _LONGEST_STEPS)),
        )
        size = code.fold(partial(code.intrinsic, "maximum"), needed, 1)  # it keeps a NaN

        per_step = code.pick(code.fdiv(size.type(1), size), [0] * GROUP)
        rounded = code.intrinsic("rint", code.fmul(group, per_step))
        steps = code.fptosi(rounded, ir.VectorType(I32, GROUP))
        strands = by_strand(code.add, steps)
        starts = code.mul(strands, strands.type(-128))
        if HAS_VNNI:
            starts = code.fold(code.add, starts, 1)
        else:
            starts = code.trunc(starts, ir.VectorType(I16, 2))
        packed = code.trunc(steps, ir.VectorType(I8, GROUP))
        first = code.mul(row, I64(NARROW_WORDS))
        for word, value in [(0, packed), (GROUP // 4, starts), (GROUP // 4 + 1, size)]:
            code.write(value, code.address(words, number, I32, first, word))

    return types.void(values, words, types.intp, types.intp), write


@kernel("f4(f4[::1], i4[:, :, ::1], i8)")
def round_narrow(values: Tensor, words: Tensor, row: int) -> np.float32:
    """Returns what multiplies the groups' own sizes: 1, or NaN if one of them is not finite."""
    sizes, total = words.view(np.float32), f32(0)
    for group in range(len(words)):
        _round_group(values, words, group, row)
        total += sizes[group, row, -1]
    return f32(1 if np.isfinite(total) else np.nan)
