"""float32 rows times an int8 matrix. Each row is summed alone, so none depends on its batch."""

from typing import Any

import numpy as np
from numba import prange

from modelyard.backends.int8.elementwise import activate
from modelyard.backends.int8.jit import inlined, kernel
from modelyard.backends.int8.rounding import (
    GROUP,
    NARROW_WORDS,
    WIDE_WORDS,
    round_narrow,
    round_wide,
)
from modelyard.backends.int8.tile import BAND, PANEL, narrow_sums, tile_of, wide_sums
from modelyard.backends.int8.vectors import aligned
from modelyard.core.tensors import Tensor

# One thread's piece of work. Its inputs and a panel fit a core's second-level cache.
_BLOCK_BANDS, _BLOCK_PANELS = 12, 4
_WORTH_SHARING = 50_000  # fewer inputs are rounded sooner than another thread could join in
FLOAT_INPUTS = 8
_TERMS = 2 + FLOAT_INPUTS  # after the scale and the bias
_WIDE_2, _WIDE_4, _WIDE_6 = (tile_of(n, _TERMS, wide_sums) for n in (2, 4, 6))
_NARROW_2, _NARROW_4, _NARROW_6 = (tile_of(n, _TERMS, narrow_sums) for n in (2, 4, 6))
# A lone row only waits for memory, and a core reads several places at once faster than one.
_WIDE_1, _NARROW_1 = (tile_of(1, _TERMS, sums, _BLOCK_PANELS) for sums in (wide_sums, narrow_sums))

Matrix = tuple[Tensor, Tensor, Tensor, Tensor, int]
"""Panels of int8 weights; panels of floats; each input's centre and scale; which inputs are kept
in float; the activation."""
_MATRIX = "Tuple((i1[:, :, :, ::1], f4[:, :, ::1], f4[:, ::1], i8[::1], i8))"


def pack(steps: Tensor, narrow: bool = False) -> Tensor:
    """int8 [outputs, inputs] -> panels, as tile.py lays them out, padded with zeros."""
    outputs, inputs = steps.shape
    padded = np.pad(steps, [(0, -outputs % PANEL), (0, -inputs % GROUP)])
    together = (padded.view(np.uint8) ^ 128).view(np.int32) if narrow else padded.view(np.int16)
    panels = together.reshape(-1, PANEL, together.shape[1]).swapaxes(1, 2)
    return aligned(panels)[..., None].view(np.int8)


def pack_floats(scales: Tensor, bias: Tensor, weights: Tensor) -> Tensor:
    """With `weights` [outputs, float inputs] -> [panels, terms, PANEL], padded with zeros."""
    terms = np.column_stack([scales, bias, weights]).astype(np.float32)
    padded = np.pad(terms, [(0, -len(terms) % PANEL), (0, _TERMS - terms.shape[1])])
    return aligned(padded.reshape(-1, PANEL, _TERMS).swapaxes(1, 2))


@inlined
def _is_narrow(panels: Tensor) -> bool:
    return bool(panels.shape[3] == 4)


@kernel(f"void(f4[:, ::1], {_MATRIX}, i4[:, :, :, ::1], f4[:, :, ::1], i8)")
def _round_band(rows: Tensor, matrix: Matrix, bands: Tensor, terms: Tensor, band: int) -> None:
    """Fills in each row's steps, and the factors of its float terms."""
    panels, _, scaling, float_inputs, _ = matrix
    inputs, steps, factors = rows[band * BAND : (band + 1) * BAND], bands[band], terms[band]
    values = np.zeros(len(steps) * GROUP, np.float32)
    for row in range(len(inputs)):
        for n in range(scaling.shape[1]):
            values[n] = (inputs[row, n] - scaling[0, n]) * scaling[1, n]
        if _is_narrow(panels):
            factors[row, 0] = round_narrow(values, steps, row)
        else:
            factors[row, 0] = round_wide(values, steps, row)
        factors[row, 1] = 1
        for index, source in enumerate(float_inputs):
            factors[row, 2 + index] = inputs[row, source]
    # A tile may be taller than the last band, and stray bits could be floats that are slow.
    steps[:, len(inputs) :] = 0


@inlined
def _fill_tile(arrays: Any, rows: int, place: Any) -> None:
    narrow = _is_narrow(arrays[2])
    if rows > 4:
        _NARROW_6(arrays, *place) if narrow else _WIDE_6(arrays, *place)
    elif rows > 2:
        _NARROW_4(arrays, *place) if narrow else _WIDE_4(arrays, *place)
    else:
        _NARROW_2(arrays, *place) if narrow else _WIDE_2(arrays, *place)


@kernel(f"void(i4[:, :, :, ::1], f4[:, :, ::1], {_MATRIX}, f4[:, ::1], i8, i8)")
def _multiply_block(
    steps: Tensor,
    factors: Tensor,
    matrix: Matrix,
    outputs: Tensor,
    first_band: int,
    first_panel: int,
) -> None:
    panels, floats, _, _, activation = matrix
    outputs = outputs[first_band * BAND : (first_band + _BLOCK_BANDS) * BAND]
    across = min(_BLOCK_PANELS, len(panels) - first_panel)
    results = np.empty((len(outputs) + 1, across * PANEL), np.float32)
    arrays = steps, factors, panels, floats, results
    if len(outputs) == 1 and across == _BLOCK_PANELS:
        place = first_band, first_panel, (0, 0)
        _NARROW_1(arrays, *place) if _is_narrow(panels) else _WIDE_1(arrays, *place)
    else:
        for panel in range(across):
            for row in range(0, len(outputs), BAND):
                place = first_band + row // BAND, first_panel + panel, (row, panel * PANEL)
                _fill_tile(arrays, len(outputs) - row, place)

    activate(results[:-1].reshape(-1), activation)
    for row in range(len(outputs)):
        values = outputs[row, first_panel * PANEL : (first_panel + across) * PANEL]
        for n in range(len(values)):
            values[n] = results[row, n]


@kernel(f"void({_MATRIX}, f4[:, ::1], f4[:, ::1])", parallel=True)
def multiply(matrix: Matrix, inputs: Tensor, outputs: Tensor) -> None:
    """activation(the centred and scaled inputs @ the panels + the float weights' part + bias)."""
    bands, groups = -(-len(inputs) // BAND), -(-inputs.shape[1] // GROUP)
    words = NARROW_WORDS if _is_narrow(matrix[0]) else WIDE_WORDS
    steps = np.empty((bands, groups, BAND, words), np.int32)
    factors = np.zeros((bands, BAND, _TERMS), np.float32)
    if inputs.size < _WORTH_SHARING:
        for band in range(bands):
            _round_band(inputs, matrix, steps, factors, band)
    else:
        for band in prange(bands):
            _round_band(inputs, matrix, steps, factors, band)
    down, across = -(-bands // _BLOCK_BANDS), -(-len(matrix[0]) // _BLOCK_PANELS)
    for block in prange(down * across):
        right, lower = divmod(np.int64(block), down)
        place = lower * _BLOCK_BANDS, right * _BLOCK_PANELS
        _multiply_block(steps, factors, matrix, outputs, *place)
