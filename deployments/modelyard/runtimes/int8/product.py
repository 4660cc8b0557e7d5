"""float32 rows times an int8 matrix. The sums are integers, so no row depends on its batch."""

import numpy as np
from numba import prange

from modelyard.core.tensors import Tensor
from modelyard.runtimes.int8.elementwise import activate, f32
from modelyard.runtimes.int8.jit import kernel
from modelyard.runtimes.int8.tile import PANEL, tile_of

# One thread's piece of work. Its inputs and a panel fit a core's second-level cache.
_BLOCK_ROWS, _BLOCK_PANELS = 72, 4
FLOAT_INPUTS = 8
_TERMS = 2 + FLOAT_INPUTS  # after the scale and the bias
_TILE_1, _TILE_2, _TILE_4, _TILE_6 = (tile_of(rows, _TERMS) for rows in (1, 2, 4, 6))

_LARGEST_STEP = 2**15 - 2
# Rounding can at most double a row's total, and each step of it meets a weight of up to 127.
_LARGEST_TOTAL = 2**31 // (2 * 127) - 1

Matrix = tuple[Tensor, Tensor, Tensor, int]
"""Panels of int8 weights; panels of floats; which inputs are kept in float; the activation."""
_MATRIX = "Tuple((i1[:, :, :, ::1], f4[:, :, ::1], i8[::1], i8))"


def pack(steps: Tensor) -> Tensor:
    """int8 [outputs, inputs] -> [panels, inputs / 2, PANEL, 2], padded with zeros."""
    outputs, inputs = steps.shape
    padded = np.pad(steps, [(0, -outputs % PANEL), (0, inputs % 2)])
    pairs = padded.view(np.int16).reshape(-1, PANEL, padded.shape[1] // 2)
    return np.ascontiguousarray(pairs.swapaxes(1, 2))[..., None].view(np.int8)


def pack_floats(scales: Tensor, bias: Tensor, weights: Tensor) -> Tensor:
    """With `weights` [outputs, float inputs] -> [panels, terms, PANEL], padded with zeros."""
    terms = np.column_stack([scales, bias, weights]).astype(np.float32)
    padded = np.pad(terms, [(0, -len(terms) % PANEL), (0, _TERMS - terms.shape[1])])
    return np.ascontiguousarray(padded.reshape(-1, PANEL, _TERMS).swapaxes(1, 2))


@kernel("void(f4[:, ::1], f4[::1], i2[:, ::1], f4[:])")
def _round_rows(inputs: Tensor, input_scales: Tensor, steps: Tensor, step_sizes: Tensor) -> None:
    """Each row gets the finest step with which neither it nor its sums can overflow."""
    rows, width = inputs.shape
    for row in range(rows):
        total, peak_bits = f32(0), np.int32(0)
        for n in range(width):
            size = abs(inputs[row, n] * input_scales[n])
            total += size
            peak_bits = max(peak_bits, f32(size).view(np.int32))  # floats' `max` is not vectorised
        peak = np.int32(peak_bits).view(f32)
        step = max(peak / f32(_LARGEST_STEP), total / f32(_LARGEST_TOTAL), f32(1e-30))
        step_sizes[row] = step if np.isfinite(total) else np.nan
        per_step = f32(1) / step
        for n in range(width):
            steps[row, n] = np.int32(np.rint(inputs[row, n] * input_scales[n] * per_step))


@kernel(f"void(i2[:, ::1], f4[:, ::1], {_MATRIX}, f4[:, ::1], i8, i8)")
def _multiply_block(
    steps: Tensor,
    factors: Tensor,
    matrix: Matrix,
    outputs: Tensor,
    first_row: int,
    first_panel: int,
) -> None:
    panels, floats, _, activation = matrix
    rows = min(_BLOCK_ROWS, len(steps) - first_row)
    across = min(_BLOCK_PANELS, len(panels) - first_panel)
    results = np.empty((rows, across * PANEL), np.float32)
    arrays = steps, factors, panels, floats, results
    for panel in range(across):
        row = 0
        while row < rows:
            place = first_row + row, first_panel + panel, (row, panel * PANEL)
            if rows - row >= 6:
                _TILE_6(arrays, *place)
                row += 6
            elif rows - row >= 4:
                _TILE_4(arrays, *place)
                row += 4
            elif rows - row >= 2:
                _TILE_2(arrays, *place)
                row += 2
            else:
                _TILE_1(arrays, *place)
                row += 1

    activate(results.reshape(-1), activation)
    for row in range(rows):
        values = outputs[first_row + row, first_panel * PANEL : (first_panel + across) * PANEL]
        for n in range(len(values)):
            values[n] = results[row, n]


@kernel(f"void(f4[:, ::1], f4[::1], {_MATRIX}, f4[:, ::1])", parallel=True)
def multiply(inputs: Tensor, input_scales: Tensor, matrix: Matrix, outputs: Tensor) -> None:
    """activation((inputs * input_scales) @ (panels * scales) + the float weights' part + bias)."""
    panels, _, float_inputs, _ = matrix
    # An odd width leaves a last column unset, which meets only weights of zero.
    steps = np.empty((len(inputs), 2 * panels.shape[1]), np.int16)
    factors = np.zeros((len(inputs), _TERMS), np.float32)
    _round_rows(inputs, input_scales, steps, factors[:, 0])
    for row in range(len(inputs)):
        factors[row, 1] = 1
        for index, source in enumerate(float_inputs):
            factors[row, 2 + index] = inputs[row, source]
    down, across = -(-len(steps) // _BLOCK_ROWS), -(-len(panels) // _BLOCK_PANELS)
    for block in prange(down * across):
        right, lower = divmod(np.int64(block), down)
        place = lower * _BLOCK_ROWS, right * _BLOCK_PANELS
        _multiply_block(steps, factors, matrix, outputs, *place)
