"""The innermost loop of a product, in LLVM's portable vector instructions.

Numba does not find the instruction that matters, which multiplies pairs of 16-bit integers and adds
each pair: `vpmaddwd` on AVX2, `vpdpwssd` with VNNI. LLVM picks it for the pattern written here.
"""

from typing import Any

from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_LANES = 16 if get_host_cpu_features().get("avx512bw") else 8
PANEL = 2 * _LANES
"""Outputs whose weights lie together, as [inputs / 2, PANEL, 2]."""

_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_F32 = ir.FloatType()
_SUMS, _FLOATS = ir.VectorType(_I32, _LANES), ir.VectorType(_F32, _LANES)
_WEIGHTS, _INPUTS, _PRODUCTS = (ir.VectorType(kind, 2 * _LANES) for kind in (_I8, _I16, _I32))
_READ, _TO_LEVEL_2, _DATA = _I32(0), _I32(2), _I32(1)


def tile_of(rows: int, terms: int) -> Any:
    """`tile((inputs, factors, panels, floats, results), row, panel, at)` fills `rows` rows.

    int16 `inputs[row:]` times `panels[panel]` gives integer sums. `factors[row:]` times
    `floats[panel]` gives `terms` floats: the first scales a sum, and the others are added to it.
    That goes to `results[at[0]:, at[1]:]`.
    """

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args[0], cgutils.unpack_tuple(builder, arguments[0]), strict=True)
        inputs, factors, panels, floats, results = (
            context.make_array(kind)(context, builder, array) for kind, array in arrays
        )
        first_row, panel = arguments[1:3]
        results_row, results_column = cgutils.unpack_tuple(builder, arguments[3])
        pairs = builder.extract_value(panels.shape, 1)
        index = pairs.type

        def address(array: Any, axis_0: Any, kind: Any, offset: Any) -> Any:
            """`offset` counts values of that kind from the start of `array[axis_0]`."""
            skipped = builder.mul(axis_0, builder.extract_value(array.strides, 0))
            start = cgutils.pointer_add(builder, array.data, skipped, kind.as_pointer())
            return builder.gep(start, [offset])

        totals = [
            [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(2)] for _ in range(rows)
        ]
        with cgutils.for_range(builder, pairs) as loop:
            at = [builder.add(builder.mul(loop.index, index(2)), index(half)) for half in range(2)]
            weights = [builder.load(address(panels, panel, _WEIGHTS, n), align=1) for n in at]
            # The next panel comes from memory while this one is multiplied.
            _prefetch(builder, address(panels, builder.add(panel, index(1)), _WEIGHTS, at[0]))
            for row, halves in enumerate(totals):
                pair = address(inputs, builder.add(first_row, index(row)), _I32, loop.index)
                repeated = builder.bitcast(_repeat(builder, builder.load(pair, align=2)), _INPUTS)
                for total, half in zip(halves, weights, strict=True):
                    products = _multiply_pairs(builder, repeated, half)
                    builder.store(builder.add(builder.load(total), products), total)

        def term(row: int, half: int, number: int) -> Any:
            factor = address(factors, builder.add(first_row, index(row)), _F32, index(number))
            weights = builder.load(
                address(floats, panel, _FLOATS, index(2 * number + half)), align=4
            )
            return builder.fmul(_repeat(builder, builder.load(factor)), weights)

        for row, halves in enumerate(totals):
            start = address(results, builder.add(results_row, index(row)), _F32, results_column)
            for half, total in enumerate(halves):
                value = builder.fmul(
                    builder.sitofp(builder.load(total), _FLOATS), term(row, half, 0)
                )
                for number in range(1, terms):
                    value = builder.fadd(value, term(row, half, number))
                target = builder.gep(builder.bitcast(start, _FLOATS.as_pointer()), [index(half)])
                builder.store(value, target, align=4)

    @intrinsic
    def tile(_: Any, arrays: Any, row: Any, panel: Any, at: Any) -> Any:
        return types.void(arrays, types.intp, types.intp, types.UniTuple(types.intp, 2)), write

    return tile


def _multiply_pairs(builder: Any, inputs: Any, weights: Any) -> Any:
    products = builder.mul(builder.sext(inputs, _PRODUCTS), builder.sext(weights, _PRODUCTS))
    even, odd = (
        builder.shuffle_vector(products, products, _SUMS(list(range(first, 2 * _LANES, 2))))
        for first in range(2)
    )
    return builder.add(even, odd)


def _repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, _LANES)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, _SUMS(None))


def _prefetch(builder: Any, address: Any) -> None:
    """A hint alone: an address past the last panel does no harm."""
    pointer = builder.bitcast(address, _I8.as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [pointer, _READ, _TO_LEVEL_2, _DATA])
