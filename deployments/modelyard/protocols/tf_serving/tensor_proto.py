"""TensorFlow's `TensorProto`, read and written without TensorFlow."""

from typing import Any, NamedTuple

import numpy as np

from modelyard.core.errors import InvalidRequest, Unsupported
from modelyard.core.tensors import STRING, Tensor, dtype_name, numpy_dtype, string_tensor
from modelyard.protocols.wire.declared_shapes import ShapeBudget


class DataType(NamedTuple):
    number: int
    name: str
    field: str
    stored_as: str = ""
    """The dtype whose bits the field holds, where it does not hold the values themselves."""


_DATA_TYPES = {
    "float32": DataType(1, "DT_FLOAT", "float_val"),
    "float64": DataType(2, "DT_DOUBLE", "double_val"),
    "int32": DataType(3, "DT_INT32", "int_val"),
    "uint8": DataType(4, "DT_UINT8", "int_val"),
    "int16": DataType(5, "DT_INT16", "int_val"),
    "int8": DataType(6, "DT_INT8", "int_val"),
    STRING: DataType(7, "DT_STRING", "string_val"),
    "complex64": DataType(8, "DT_COMPLEX64", "scomplex_val", "float32"),
    "int64": DataType(9, "DT_INT64", "int64_val"),
    "bool": DataType(10, "DT_BOOL", "bool_val"),
    "bfloat16": DataType(14, "DT_BFLOAT16", "half_val", "uint16"),
    "uint16": DataType(17, "DT_UINT16", "int_val"),
    "complex128": DataType(18, "DT_COMPLEX128", "dcomplex_val", "float64"),
    "float16": DataType(19, "DT_HALF", "half_val", "uint16"),
    "uint32": DataType(22, "DT_UINT32", "uint32_val"),
    "uint64": DataType(23, "DT_UINT64", "uint64_val"),
}
_BY_NUMBER = {kind.number: dtype for dtype, kind in _DATA_TYPES.items()}


def data_type(dtype: str) -> DataType:
    if dtype not in _DATA_TYPES:
        raise Unsupported(f"TF Serving's protocol cannot carry a tensor of {dtype}.")
    return _DATA_TYPES[dtype]


def dtype_called(name: str) -> str:
    """`DT_FLOAT` gives `float32`. One that is not carried keeps TensorFlow's name."""
    return next((dtype for dtype, kind in _DATA_TYPES.items() if kind.name == name), name)


def read_tensor(field: str, proto: Any, budget: ShapeBudget) -> Tensor:
    if proto.dtype not in _BY_NUMBER:
        raise InvalidRequest(f"{field}: dtype number {proto.dtype} is not supported")
    name = _BY_NUMBER[proto.dtype]
    dtype, shape = numpy_dtype(name), [dim.size for dim in proto.tensor_shape.dim]
    count = budget.spend(field, shape, dtype.itemsize)
    if content := proto.tensor_content:
        if name == STRING or len(content) != count * dtype.itemsize:
            raise InvalidRequest(f"{field}: {len(content)} bytes are not {name}{shape}")
        return np.frombuffer(content, dtype).reshape(shape)
    values = _listed_values(field, proto, name)
    if len(values) > count:
        raise InvalidRequest(f"{field}: {len(values)} values do not fit shape {shape}")
    # The format lets the last value stand for all that follow it, and no value for zeros.
    last: Any = values[-1] if len(values) else b"" if name == STRING else 0
    if name == STRING:
        budget.spend(field, [1, count - len(values)], len(last))
    tensor = np.empty(count, dtype)
    tensor[: len(values)] = values
    tensor[len(values) :].fill(last)
    return tensor.reshape(shape)


def _listed_values(field: str, proto: Any, name: str) -> Tensor:
    kind = _DATA_TYPES[name]
    listed = getattr(proto, kind.field)
    if name == STRING:
        return string_tensor(listed)
    try:
        stored = np.fromiter(listed, kind.stored_as or name, len(listed))
        return stored.view(numpy_dtype(name))
    except (OverflowError, ValueError):
        raise InvalidRequest(f"{field}: {kind.field} does not hold values of {name}") from None


def write_tensor(tensor: Tensor, proto: Any) -> None:
    """In the typed field, as TF Serving does by default: its clients read `float_val`."""
    kind = data_type(dtype_name(tensor))
    proto.dtype = kind.number
    write_shape(tensor.shape, proto.tensor_shape)
    flat = tensor.ravel()
    getattr(proto, kind.field).extend(flat.view(kind.stored_as or flat.dtype).tolist())


def write_shape(shape: tuple[int | None, ...] | None, proto: Any) -> None:
    proto.unknown_rank = shape is None
    for size in shape or ():
        proto.dim.add(size=-1 if size is None else size)
