"""float32 rows times an int8 matrix. The sums are integers, so no row depends on its batch."""

import numpy as np
from numba import prange

from modelyard.core.tensors import Tensor
from modelyard.runtimes.int8.elementwise import activate, f32
from modelyard.runtimes.int8.jit import kernel
from modelyard.runtimes.int8.tile import PANEL, tile_of

# One thread's piece of work. Its inputs and a panel fit a core's second-level cache.
_BLOCK_ROWS, _BLOCK_PANELS = 48, 4
_TILE_1, _TILE_2, _TILE_3, _TILE_4 = map(tile_of, (1, 2, 3, 4))

_LARGEST_STEP = 2**15 - 2
# Rounding can at most double a row's total, and each step of it meets a weight of up to 127.
_LARGEST_TOTAL = 2**31 // (2 * 127) - 1

Matrix = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, int]
"""Panels; each output's scale and bias; the inputs kept in float, and their weights; activation."""
_MATRIX = "Tuple((i1[:, :, :, ::1], f4[::1], f4[::1], i8[::1], f4[:, ::1], i8))"


def pack(steps: Tensor) -> Tensor:
    """int8 [outputs, inputs] -> [panels, inputs / 2, PANEL, 2], padded with zeros."""
    outputs, inputs = steps.shape
    padded = np.pad(steps, [(0, -outputs % PANEL), (0, inputs % 2)])
    pairs = padded.view(np.int16).reshape(-1, PANEL, padded.shape[1] // 2)
    return np.ascontiguousarray(pairs.swapaxes(1, 2))[..., None].view(np.int8)


@kernel("void(f4[:, ::1], f4[::1], i2[:, ::1], f4[::1])")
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


@kernel(f"void(f4[:, ::1], i2[:, ::1], f4[::1], {_MATRIX}, f4[:, ::1], i8, i8)")
def _multiply_block(
    inputs: Tensor,
    steps: Tensor,
    step_sizes: Tensor,
    matrix: Matrix,
    outputs: Tensor,
    first_row: int,
    first_panel: int,
) -> None:
    panels, scales, bias, float_inputs, float_weights, activation = matrix
    rows = min(_BLOCK_ROWS, len(steps) - first_row)
    sums = np.empty((rows, _BLOCK_PANELS * PANEL), np.int32)
    for panel in range(first_panel, min(first_panel + _BLOCK_PANELS, len(panels))):
        for row in range(0, rows, 4):
            at = row, (panel - first_panel) * PANEL
            if rows - row >= 4:
                _TILE_4(steps, first_row + row, panels, panel, sums, at)
            elif rows - row == 3:
                _TILE_3(steps, first_row + row, panels, panel, sums, at)
            elif rows - row == 2:
                _TILE_2(steps, first_row + row, panels, panel, sums, at)
            else:
                _TILE_1(steps, first_row + row, panels, panel, sums, at)

    columns = slice(first_panel * PANEL, (first_panel + _BLOCK_PANELS) * PANEL)
    scales, bias = scales[columns], bias[columns]
    for row in range(rows):
        values, step = outputs[first_row + row, columns], step_sizes[first_row + row]
        for n in range(len(values)):
            values[n] = f32(sums[row, n]) * step * scales[n] + bias[n]
        for index, source in enumerate(float_inputs):
            value, weights = inputs[first_row + row, source], float_weights[index, columns]
            for n in range(len(values)):
                values[n] += value * weights[n]
        activate(values, activation)


@kernel(f"void(f4[:, ::1], f4[::1], {_MATRIX}, f4[:, ::1])", parallel=True)
def multiply(inputs: Tensor, input_scales: Tensor, matrix: Matrix, outputs: Tensor) -> None:
    """activation((inputs * input_scales) @ (panels * scales) + the float weights' part + bias)."""
    panels = matrix[0]
    # An odd width leaves a last column unset, which meets only weights of zero.
    steps = np.empty((len(inputs), 2 * panels.shape[1]), np.int16)
    step_sizes = np.empty(len(inputs), np.float32)
    _round_rows(inputs, input_scales, steps, step_sizes)
    down, across = -(-len(steps) // _BLOCK_ROWS), -(-len(panels) // _BLOCK_PANELS)
    for block in prange(down * across):
        column, row = divmod(np.int64(block), down)
        place = row * _BLOCK_ROWS, column * _BLOCK_PANELS
        _multiply_block(inputs, steps, step_sizes, matrix, outputs, *place)
