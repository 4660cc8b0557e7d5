"""How a head's key or value is cached, and attention's two loops over those.

Decoding reads the whole cache at every step, so its size is its cost. A vector is kept as 16-bit
steps, padded to whole spans, and then the steps' size as a float32.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from modelyard.backends.int8.elementwise import f32
from modelyard.backends.int8.jit import inlined
from modelyard.backends.int8.rounding import step_size_for
from modelyard.backends.int8.vectors import F32, I16, I64, Vectors, opened
from modelyard.core.tensors import Tensor

SPAN = 32
_SIZE_SHORTS = 2
_KEY, _VALUE = range(2)
_STEPS, _FLOATS = ir.VectorType(I16, SPAN), ir.VectorType(F32, SPAN)
_ENTRIES_AHEAD = 8


def shorts_for(channels: int) -> int:
    return channels + -channels % SPAN + _SIZE_SHORTS


@inlined
def write_vector(values: Tensor, shorts: Tensor) -> None:
    size = step_size_for(values, f32(np.inf))
    per_step = f32(1) / size
    for n in range(len(values)):
        shorts[n] = np.int32(np.rint(values[n] * per_step))
    bits = f32(size).view(np.int32)  # A view of the array would cost as much as all the rest.
    shorts[-2], shorts[-1] = bits, bits >> 16


class _Entries:
    """Reads [entries, key and value, shorts]."""

    def __init__(self, code: Vectors, array: Any) -> None:
        self._code, self._array = code, array
        self._shorts = code.extract_value(array.shape, 2)

    def each(self) -> Any:
        return cgutils.for_range(self._code.builder, self._code.extract_value(self._array.shape, 0))

    def spans(self) -> Any:
        return self._code.rolled_loop(self._code.udiv(self._shorts, I64(SPAN)))

    def steps(self, entry: Any, part: int, span: Any) -> Any:
        code = self._code
        return code.sitofp(self._read(_STEPS, entry, part, code.mul(span, I64(SPAN))), _FLOATS)

    def size(self, entry: Any, part: int) -> Any:
        return self._read(F32, entry, part, self._code.sub(self._shorts, I64(_SIZE_SHORTS)))

    def prefetch(self, entry: Any, span: Any) -> None:
        """Both parts of a later entry: a span of each is a line of the CPU's cache."""
        later = self._code.add(entry, I64(_ENTRIES_AHEAD))
        for part in (_KEY, _VALUE):
            self._code.prefetch(self._address(later, part, self._code.mul(span, I64(SPAN))))

    def _address(self, entry: Any, part: int, offset: Any) -> Any:
        before = self._code.mul(self._shorts, I64(part))
        return self._code.address(self._array, entry, I16, before, offset)

    def _read(self, kind: Any, *place: Any) -> Any:
        pointer = self._code.bitcast(self._address(*place), kind.as_pointer())
        return self._code.load(pointer, align=1)


@intrinsic
def score_keys(_: Any, held: Any, query: Any, scores: Any) -> Any:
    """Adds to each entry's score the product of its key and the padded `query`.

    Returns the highest score.
    """

    def write(*call: Any) -> Any:
        code, (held, query, scores) = opened(*call)
        entries, peak = _Entries(code, held), code.variable(F32(-np.inf))
        with entries.each() as entry:
            sums = code.variable(_FLOATS(None))
            with entries.spans() as span:
                entries.prefetch(entry.index, span)
                pair = (
                    entries.steps(entry.index, _KEY, span),
                    code.read(query, I64(0), _FLOATS, span),
                )
                code.store(code.multiply_add(*pair, code.load(sums)), sums)
            total = code.extract_element(code.fold(code.fadd, code.load(sums), 1), I64(0))
            product = code.fmul(total, entries.size(entry.index, _KEY))
            score = code.fadd(code.read(scores, entry.index, F32), product)
            code.store(score, code.address(scores, entry.index, F32))
            code.store(code.larger(score, code.load(peak)), peak)
        return code.load(peak)

    return types.float32(held, query, scores), write


@intrinsic
def add_values(_: Any, held: Any, shares: Any, mixed: Any) -> Any:
    """Adds to the padded `mixed` each entry's value times its share, in order."""
    return types.void(held, shares, mixed), partial(_write_mix, True)


@intrinsic
def mix_values(_: Any, held: Any, shares: Any, mixed: Any) -> Any:
    """The same, from zero."""
    return types.void(held, shares, mixed), partial(_write_mix, False)


def _write_mix(adds: bool, *call: Any) -> None:
    code, (held, shares, mixed) = opened(*call)
    entries = _Entries(code, held)
    with entries.spans() as span:
        sums = code.variable(code.read(mixed, I64(0), _FLOATS, span) if adds else _FLOATS(None))
        with entries.each() as entry:
            size = entries.size(entry.index, _VALUE)
            share = code.repeat(code.fmul(code.read(shares, entry.index, F32), size), SPAN)
            steps = entries.steps(entry.index, _VALUE, span)
            code.store(code.multiply_add(steps, share, code.load(sums)), sums)
        code.write(code.load(sums), code.address(mixed, I64(0), _FLOATS, span))
