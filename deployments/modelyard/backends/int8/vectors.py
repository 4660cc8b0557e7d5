"""What the kernels need of LLVM's portable vector instructions, where Numba's loops fall short."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from modelyard.core.tensors import Tensor

# What Numba compiles for, which its settings can make less than the CPU has.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512bw" in _FEATURES else 8
"""How many 32-bit values a register holds."""
HAS_VNNI = LANES == 16 and "+avx512vnni" in _FEATURES

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()
_CACHE_LINE = 64
_READ, _TO_LEVEL_2, _DATA = I32(0), I32(2), I32(1)


def register_of(element: Any) -> Any:
    return ir.VectorType(element, LANES * 32 // getattr(element, "width", 32))


def aligned(array: Tensor) -> Tensor:
    """A contiguous copy, in which no register's worth lies across two of the cache's lines."""
    memory = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Vectors:
    """Writes instructions. It is an `IRBuilder`, with a few more of them."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def __getattr__(self, instruction: str) -> Any:
        return getattr(self.builder, instruction)

    def variable(self, initial: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, initial)

    @contextmanager
    def rolled_loop(self, count: Any) -> Iterator[Any]:
        """LLVM would unroll a short loop, reorder it, and then run out of registers."""
        # Empty assembly, which hides the count from it.
        hidden = self.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [_index(count)], False)
        with cgutils.for_range(self.builder, hidden) as loop:
            yield loop.index

    def address(self, array: Any, row: Any, kind: Any, *offsets: Any) -> Any:
        """Each offset counts values of that kind, from the start of `array[row]`."""
        skipped = self.mul(row, self.extract_value(array.strides, 0))
        pointer = cgutils.pointer_add(self.builder, array.data, skipped, kind.as_pointer())
        for offset in offsets:
            pointer = self.gep(pointer, [_index(offset)])
        return pointer

    def read(self, array: Any, row: Any, kind: Any, *offsets: Any) -> Any:
        return self.load(self.address(array, row, kind, *offsets), align=1)

    def write(self, value: Any, pointer: Any) -> None:
        self.store(value, self.bitcast(pointer, value.type.as_pointer()), align=1)

    def pick(self, vector: Any, lanes: Any) -> Any:
        lanes = list(lanes)
        return self.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(lanes))

    def repeat(self, value: Any, count: int = LANES) -> Any:
        first = self.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
        return self.pick(first, [0] * count)

    def pairs(self, vector: Any) -> list[Any]:
        """The first value of each pair, and the second."""
        return [self.pick(vector, range(first, vector.type.count, 2)) for first in range(2)]

    def fold(self, combine: Any, vector: Any, count: int) -> Any:
        """Combines the two halves until `count` values are left."""
        while (half := vector.type.count // 2) >= count:
            vector = combine(*(self.pick(vector, range(n, n + half)) for n in (0, half)))
        return vector

    def larger(self, first: Any, second: Any) -> Any:
        return self.select(self.fcmp_ordered(">", first, second), first, second)

    def in_order(self, first: Any, second: Any) -> Any:
        """A product that LLVM may not regroup, as it would one with no flag of its own."""
        return self.fmul(first, second, flags=("nsz",))

    def multiply_add(self, first: Any, second: Any, added: Any) -> Any:
        return self.intrinsic("fmuladd", first, second, added)

    def intrinsic(self, name: str, *arguments: Any) -> Any:
        """One of LLVM's, whose arguments and result are all the same kind of vector."""
        kind = arguments[0].type
        element = "f32" if kind.element == F32 else f"i{kind.element.width}"
        return self.call_named(f"llvm.{name}.v{kind.count}{element}", kind, *arguments)

    def call_named(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, kind, name), arguments)

    def prefetch(self, address: Any) -> None:
        """A hint alone: an address past the end of an array does no harm."""
        pointer = self.bitcast(address, I8.as_pointer())
        self.call_named("llvm.prefetch.p0", ir.VoidType(), pointer, _READ, _TO_LEVEL_2, _DATA)


def opened(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Vectors, list[Any]]:
    """From what Numba gives an intrinsic: where to write, and the arguments, unpacked."""

    def open_one(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return list(map(open_one, kind, cgutils.unpack_tuple(builder, value)))
        if isinstance(kind, types.Array):
            return context.make_array(kind)(context, builder, value)
        return value

    return Vectors(builder), list(map(open_one, signature.args, arguments))


def _index(value: Any) -> Any:
    return I64(value) if isinstance(value, int) else value
