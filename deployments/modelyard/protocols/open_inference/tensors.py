"""The protocol's datatypes, and its raw form of a tensor."""

import struct
from collections.abc import Sequence

import numpy as np

from modelyard.core.errors import InvalidRequest, Unsupported, excerpt
from modelyard.core.tensors import STRING, PackedTensor, numpy_dtype
from modelyard.protocols.wire.declared_shapes import ShapeBudget

_DTYPES = {
    "BOOL": "bool",
    "BYTES": STRING,
    "BF16": "bfloat16",
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"INT{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
_LENGTH = struct.Struct("<I")


def datatype_of(dtype: str) -> str:
    if dtype not in _DATATYPES:
        raise Unsupported(f"The Open Inference Protocol cannot carry a tensor of {dtype}.")
    return _DATATYPES[dtype]


def dtype_of(datatype: str) -> str:
    return _DTYPES[datatype]


class DeclaredInput:
    """An input whose name, datatype and shape are known, and whose contents are to be read."""

    def __init__(self, name: str, datatype: str, shape: Sequence[int], budget: ShapeBudget):
        self.field = f"inputs[{excerpt(name)}]"
        if datatype not in _DTYPES:
            known = ", ".join(_DTYPES)
            raise InvalidRequest(f"{self.field}: datatype {excerpt(datatype)} is none of {known}")
        self.dtype, self.shape = _DTYPES[datatype], tuple(shape)
        self._item_bytes = _LENGTH.size if datatype == "BYTES" else numpy_dtype(self.dtype).itemsize
        self.count = budget.spend(self.field, shape, self._item_bytes)

    def from_raw(self, raw: bytes) -> PackedTensor:
        if self.dtype == STRING:
            strings = self._strings(raw)
            self.check_count(len(strings))
            return PackedTensor(STRING, self.shape, strings)
        if len(raw) != (needed := self.count * self._item_bytes):
            raise InvalidRequest(
                f"{self.field}: {self.dtype}{list(self.shape)} is {needed} bytes, got {len(raw)}"
            )
        if self.dtype == "bool":
            raw = (np.frombuffer(raw, np.uint8) != 0).tobytes()
        return PackedTensor(self.dtype, self.shape, raw)

    def check_count(self, count: int) -> None:
        if count != self.count:
            raise InvalidRequest(
                f"{self.field}: shape {list(self.shape)} holds {self.count} values, got {count}"
            )

    def _strings(self, raw: bytes) -> tuple[bytes, ...]:
        """Each is a 4-byte length, and then that many bytes."""
        strings, end = [], 0
        while end + _LENGTH.size <= len(raw):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(raw, end)[0]
            strings.append(raw[start:end])
        if end != len(raw):
            raise InvalidRequest(f"{self.field}: its last string is cut short")
        return tuple(strings)


def to_raw(tensor: PackedTensor) -> bytes:
    if isinstance(tensor.data, bytes):
        return tensor.data
    return b"".join(_LENGTH.pack(len(item)) + item for item in tensor.data)
