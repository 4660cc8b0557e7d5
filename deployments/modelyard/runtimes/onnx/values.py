"""Between ONNX's values and tensors. Requests carry no sequences or maps, and strings as bytes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from modelyard.core.errors import InferenceFailed, InvalidRequest, LoadError, excerpt
from modelyard.core.signatures import TensorSpec
from modelyard.core.tensors import STRING, Tensor, Tensors, numpy_dtype, string_tensor

_DTYPES = {"float": "float32", "double": "float64", "float16": "float16", "bool": "bool"}
_DTYPES |= {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_DTYPES["string"] = STRING
_TYPE = re.compile(r"(?:optional\()?(seq\()?(?:map\((\w+),\s*)?tensor\((\w+)\)+")


@dataclass(frozen=True)
class Port:
    """An input or an output of the graph."""

    kind: Literal["tensor", "sequence", "map"]
    spec: TensorSpec
    keys: TensorSpec | None = None
    """A map's keys are an output of their own, in the shape of its values."""

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return (self.spec, self.keys) if self.keys else (self.spec,)

    def to_value(self, tensor: Tensor) -> Any:
        if self.spec.dtype == STRING:
            tensor = self._decoded(tensor)
        if self.kind == "tensor":
            return tensor
        if not tensor.ndim:
            raise InvalidRequest(f"Input {self.spec.name!r} is a sequence, and got a scalar")
        return [np.array(item, tensor.dtype) for item in tensor]

    def to_tensors(self, value: Any) -> Tensors:
        if value is None:  # An optional output that is absent.
            value = []
        if self.keys:
            rows = [value] if isinstance(value, Mapping) else value
            self._require_one_shape({(len(row),) for row in rows})
            shape = (-1,) if isinstance(value, Mapping) else (len(rows), len(rows and rows[0]))
            keys = [key for row in rows for key in row]
            values = [item for row in rows for item in row.values()]
            pairs = zip(self.specs, (values, keys), strict=True)
            return {spec.name: _tensor(items, spec.dtype).reshape(shape) for spec, items in pairs}
        if self.kind == "sequence":
            self._require_one_shape({item.shape for item in value})
        return {self.spec.name: _tensor(value, self.spec.dtype)}

    def _require_one_shape(self, shapes: set[tuple[int, ...]]) -> None:
        if len(shapes) > 1:
            raise InferenceFailed(
                f"Output {self.spec.name!r} is a sequence whose items differ in shape "
                f"({excerpt(sorted(map(list, shapes)))}), so it makes no tensor. "
                "Export the model with them padded or joined."
            )

    def _decoded(self, tensor: Tensor) -> Tensor:
        """Given bytes, ONNX Runtime would run on their `repr`."""
        try:
            texts = [item.decode() for item in tensor.flat]
        except UnicodeDecodeError as error:
            problem = f"expected UTF-8, got {excerpt(error.object)}"
            raise InvalidRequest(f"Input {self.spec.name!r}: {problem}") from None
        return np.fromiter(texts, object).reshape(tensor.shape)


def describe_port(argument: Any, is_input: bool, has_rank: bool) -> Port:
    """`argument` is a session's. Its shape is empty both for a scalar and for an unknown rank."""
    found = _TYPE.fullmatch(argument.type)
    if not found or found[3] not in _DTYPES or (found[2] and is_input):
        raise LoadError(
            f"The {'input' if is_input else 'output'} {excerpt(argument.name)} has type "
            f"{argument.type}, which is not served",
            "Export the model so that it takes and gives tensors of float16, float32, float64, "
            "integers, booleans or strings.",
        )
    name, dtype = argument.name, _DTYPES[found[3]]
    if found[2]:
        shape = (None, None) if found[1] else (None,)
        keys = TensorSpec(f"{name}_keys", _DTYPES[found[2]], shape)
        return Port("map", TensorSpec(name, dtype, shape), keys)
    if found[1] or not has_rank:
        return Port("sequence" if found[1] else "tensor", TensorSpec(name, dtype))
    sizes = tuple(size if isinstance(size, int) and size >= 0 else None for size in argument.shape)
    named = [axis for axis, size in enumerate(argument.shape) if "batch" in str(size).lower()]
    return Port("tensor", TensorSpec(name, dtype, sizes, named[0] if named and is_input else 0))


def _tensor(value: Any, dtype: str) -> Tensor:
    tensor = np.asarray(value, numpy_dtype(dtype))
    return string_tensor(tensor.flat).reshape(tensor.shape) if dtype == STRING else tensor
