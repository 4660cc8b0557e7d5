"""The innermost loops of a product: a few rows times one panel of weights, or a row times a few.

Numba does not find the instructions that matter, which multiply pairs of integers and add each
pair. LLVM picks them for the patterns written here, but for one that is called by name.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from modelyard.backends.int8.rounding import GROUP, NARROW_WORDS, WIDE_WORDS
from modelyard.backends.int8.vectors import (
    F32,
    HAS_VNNI,
    I8,
    I16,
    I32,
    I64,
    LANES,
    Vectors,
    opened,
    register_of,
)

PANEL = 2 * LANES
"""Outputs whose weights lie together. They fill two registers, the halves."""
BAND = 6
"""Rows whose steps lie together, as [groups, BAND, words]. Their sums fill twelve registers."""

_BYTES, _SHORTS, _INTEGERS, _FLOATS = map(register_of, (I8, I16, I32, F32))


class _Operands(NamedTuple):
    steps: Any
    band: Any
    panels: Any
    panel: Any
    across: int
    """How many panels are read side by side."""

    def groups(self, code: Vectors) -> Any:
        return cgutils.for_range(code.builder, code.extract_value(self.steps.shape, 1))

    def word(self, code: Vectors, kind: Any, *offsets: Any) -> Any:
        """One word of the band, all across a register."""
        return code.bitcast(code.repeat(code.read(self.steps, self.band, I32, *offsets)), kind)

    def halves(self, code: Vectors, kind: Any, *offsets: Any) -> list[Any]:
        """Each offset counts lines of the panel."""
        offsets = tuple(code.mul(offset, I64(2)) for offset in offsets)
        # The next panels come from memory while these are multiplied.
        count = code.extract_value(self.panels.shape, 0)
        for later in self.numbers(code, self.across):
            later = code.select(code.icmp_signed("<", later, count), later, self.panel)
            code.prefetch(code.address(self.panels, later, kind, *offsets))
        return self.read_halves(code, self.panels, kind, *offsets)

    def read_halves(self, code: Vectors, array: Any, kind: Any, *offsets: Any) -> list[Any]:
        panels = self.numbers(code)
        return [code.read(array, one, kind, *offsets, half) for one in panels for half in range(2)]

    def numbers(self, code: Vectors, ahead: int = 0) -> list[Any]:
        return [code.add(self.panel, I64(ahead + n)) for n in range(self.across)]

    def variables(self, code: Vectors, starts: list[Any]) -> list[list[Any]]:
        """One for each row and half, from the row's start."""
        return [[code.variable(start) for _ in range(2 * self.across)] for start in starts]


Sums = list[list[Any]]
"""A register of floats for each row and half."""


def wide_sums(code: Vectors, operands: _Operands, rows: int) -> Sums:
    """16-bit steps: `vpmaddwd` on AVX2, `vpdpwssd` with VNNI. A panel is [inputs / 2, PANEL, 2]."""
    weights_kind, products_kind = (ir.VectorType(kind, 2 * LANES) for kind in (I8, I32))
    totals = operands.variables(code, [_INTEGERS(None)] * rows)
    with operands.groups(code) as group, code.rolled_loop(WIDE_WORDS) as pair:
        words, line = (code.mul(group.index, I64(n)) for n in (BAND * WIDE_WORDS, WIDE_WORDS))
        halves = operands.halves(code, weights_kind, line, pair)
        for row in range(rows):
            inputs = operands.word(code, _SHORTS, words, pair, row * WIDE_WORDS)
            for total, weights in zip(totals[row], halves, strict=True):
                products = code.mul(*(code.sext(one, products_kind) for one in (inputs, weights)))
                code.store(code.add(code.load(total), code.add(*code.pairs(products))), total)
    return [[code.sitofp(code.load(total), _FLOATS) for total in row] for row in totals]


def narrow_sums(code: Vectors, operands: _Operands, rows: int) -> Sums:
    """8-bit steps, twice as many at once. A panel is [inputs / 4, PANEL, 4]."""
    quads = GROUP // 4
    kind, add_products = (_INTEGERS, _add_quads) if HAS_VNNI else (_SHORTS, _add_pairs)
    totals = operands.variables(code, [_FLOATS(None)] * rows)
    with operands.groups(code) as group:
        words, line = (code.mul(group.index, I64(n)) for n in (BAND * NARROW_WORDS, quads))
        starts = [operands.word(code, kind, words, r * NARROW_WORDS + quads) for r in range(rows)]
        sums = operands.variables(code, starts)
        with code.rolled_loop(quads) as quad:
            halves = operands.halves(code, _BYTES, line, quad)
            for row in range(rows):
                inputs = operands.word(code, _BYTES, words, quad, row * NARROW_WORDS)
                for part, weights in zip(sums[row], halves, strict=True):
                    code.store(add_products(code, code.load(part), weights, inputs), part)
        for row in range(rows):
            step_size = operands.word(code, _FLOATS, words, row * NARROW_WORDS + quads + 1)
            for part, total in zip(sums[row], totals[row], strict=True):
                whole = code.load(part) if HAS_VNNI else _join_strands(code, code.load(part))
                terms = code.sitofp(whole, _FLOATS), step_size, code.load(total)
                code.store(code.multiply_add(*terms), total)
    return [[code.load(total) for total in row] for row in totals]


def _add_quads(code: Vectors, integers: Any, unsigned: Any, signed: Any) -> Any:
    """VNNI multiplies and adds in one instruction."""
    return code.call_named("llvm.x86.avx512.vpdpbusd.512", _INTEGERS, integers, unsigned, signed)


def _add_pairs(code: Vectors, shorts: Any, unsigned: Any, signed: Any) -> Any:
    """`vpmaddubsw`, which sums in 16 bits. rounding.py says why that is exact."""
    wide = ir.VectorType(I32, 2 * LANES)
    both = zip(code.pairs(unsigned), code.pairs(signed), strict=True)
    sums = code.add(*(code.mul(code.zext(u, wide), code.sext(s, wide)) for u, s in both))
    # No sum is ever clipped, but the instruction would clip it, so the pattern must.
    sums = code.intrinsic("smin", code.intrinsic("smax", sums, wide(-(2**15))), wide(2**15 - 1))
    return code.add(shorts, code.trunc(sums, _SHORTS))


def _join_strands(code: Vectors, shorts: Any) -> Any:
    return code.add(*code.pairs(code.sext(shorts, ir.VectorType(I32, 2 * LANES))))


def tile_of(
    rows: int, terms: int, sums_of: Callable[[Vectors, _Operands, int], Sums], across: int = 1
) -> Any:
    """`tile((steps, factors, panels, floats, results), band, panel, at)` fills `rows` rows.

    `steps[band]` times `panels[panel]` gives sums. `factors[band]` times `floats[panel]` gives
    `terms` floats: the first scales a sum, and the others are added to it. That goes to
    `results[at[0]:, at[1]:]`, for `across` panels from that one on.
    """

    def write(*call: Any) -> None:
        code, (arrays, band, panel, (results_row, results_column)) = opened(*call)
        steps, factors, panels, floats, results = arrays
        operands = _Operands(steps, band, panels, panel, across)
        sums = sums_of(code, operands, rows)
        for term in range(terms):
            halves = operands.read_halves(code, floats, _FLOATS, 2 * term)
            for row, values in enumerate(sums):
                factor = code.repeat(code.read(factors, band, F32, row * terms + term))
                values[:] = [
                    code.multiply_add(factor, weights, value)
                    if term
                    else code.in_order(code.in_order(value, weights), factor)
                    for value, weights in zip(values, halves, strict=True)
                ]
        for row, values in enumerate(sums):
            start = code.address(results, code.add(results_row, I64(row)), F32, results_column)
            for half, value in enumerate(values):
                code.write(value, code.gep(start, [I64(half * LANES)]))

    @intrinsic
    def tile(_: Any, arrays: Any, band: Any, panel: Any, at: Any) -> Any:
        return types.void(arrays, types.intp, types.intp, types.UniTuple(types.intp, 2)), write

    return tile
