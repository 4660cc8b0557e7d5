"""Writes graphs of TFLite's built-in operators to a file, in which they share their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from modelyard.core.tensors import Tensor
from modelyard.runtimes.tflite.model_file import IDENTIFIER

_ALIGNMENT = 64
MAX_INLINE_BYTES = 2**31 - 2**26
"""A FlatBuffer ends at 2 GiB. Larger weights follow it in the file."""
_SMALL_BYTES = 1024  # shapes and the like stay inline, where every reader looks for them


@dataclass(frozen=True)
class Value:
    """A tensor of one graph."""

    index: int
    shape: tuple[int, ...]
    dtype: str


class Graph:
    """One signature."""

    def __init__(self, model: "Model", name: str) -> None:
        self._model = model
        self.table = schema.SubGraphT([], [], [], [], name)
        self.signature = schema.SignatureDefT([], [], name, len(model.graphs))

    def input(self, name: str, shape: Sequence[int], dtype: str) -> Value:
        value = self._tensor(shape, dtype)
        self._expose(name, value, self.table.inputs, self.signature.inputs)
        return value

    def output(self, name: str, value: Value) -> None:
        self._expose(name, value, self.table.outputs, self.signature.outputs)

    def constant(self, array: Tensor, row_scales: Tensor | None = None) -> Value:
        """The same array object is stored once, however many graphs use it."""
        value = self._tensor(array.shape, array.dtype.name)
        tensor = self.table.tensors[value.index]
        tensor.buffer = self._model.buffer_of(array)
        if row_scales is not None:
            zeros = np.zeros(len(row_scales), np.int64)
            tensor.quantization = schema.QuantizationParametersT(scale=row_scales, zeroPoint=zeros)
        return value

    def apply(
        self,
        operator: str,
        inputs: Sequence[Value | None],
        shape: Sequence[int],
        options: Any = None,
        *,
        dtype: str = "float32",
        version: int = 1,
    ) -> Value:
        result = self._tensor(shape, dtype)
        kind = type(options).__name__.removesuffix("T") if options else "NONE"
        self.table.operators.append(
            schema.OperatorT(
                self._model.code_of(operator, version),
                [-1 if value is None else value.index for value in inputs],
                [result.index],
                getattr(schema.BuiltinOptions, kind),
                options,
            )
        )
        return result

    def _tensor(self, shape: Sequence[int], dtype: str) -> Value:
        index, kind = len(self.table.tensors), getattr(schema.TensorType, dtype.upper())
        self.table.tensors.append(schema.TensorT(list(shape), kind, name=f"t{index}", hasRank=True))
        return Value(index, tuple(shape), dtype)

    def _expose(self, name: str, value: Value, indices: list[int], names: list[Any]) -> None:
        self.table.tensors[value.index].name = name
        indices.append(value.index)
        names.append(schema.TensorMapT(name, value.index))


class Model:
    def __init__(self) -> None:
        self.graphs: list[Graph] = []
        self._codes: dict[tuple[int, int], int] = {}
        self._arrays: list[Tensor] = [np.zeros(0, np.uint8)]  # buffer 0 means "none"
        self._buffers: dict[int, int] = {}

    def add_graph(self, name: str) -> Graph:
        self.graphs.append(Graph(self, name))
        return self.graphs[-1]

    def code_of(self, operator: str, version: int) -> int:
        key = getattr(schema.BuiltinOperator, operator), version
        return self._codes.setdefault(key, len(self._codes))

    def buffer_of(self, array: Tensor) -> int:
        if id(array) not in self._buffers:
            self._buffers[id(array)] = len(self._arrays)
            self._arrays.append(array)
        return self._buffers[id(array)]

    def write(self, path: Path, metadata: Mapping[str, bytes]) -> None:
        entries = [
            schema.MetadataT(name, self.buffer_of(np.frombuffer(content, np.uint8)))
            for name, content in metadata.items()
        ]
        contents = [np.ascontiguousarray(a).reshape(-1).view(np.uint8) for a in self._arrays]
        inline = sum(map(len, contents)) <= MAX_INLINE_BYTES
        # Every offset but 0 takes the same room, so stand-ins show where the FlatBuffer will end.
        buffers = [
            _Inline(content) if inline or len(content) <= _SMALL_BYTES else _Appended(content)
            for content in contents
        ]
        appended = [buffer for buffer in buffers if isinstance(buffer, _Appended)]
        end = len(self._pack(buffers, entries)) if appended else 0
        for buffer in appended:
            buffer.offset = end + -end % _ALIGNMENT
            end = buffer.offset + len(buffer.content)
        with path.open("wb") as file:
            file.write(self._pack(buffers, entries))
            for buffer in appended:
                file.seek(buffer.offset)
                file.write(buffer.content.data)

    def _pack(self, buffers: Sequence["_Inline | _Appended"], metadata: list[Any]) -> memoryview:
        last_old_code = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
        model = schema.ModelT(
            version=3,
            operatorCodes=[
                schema.OperatorCodeT(min(code, last_old_code), None, version, code)
                for code, version in self._codes
            ],
            subgraphs=[graph.table for graph in self.graphs],
            description="Written by Modelyard",
            buffers=buffers,
            metadata=metadata,
            signatureDefs=[graph.signature for graph in self.graphs],
        )
        weights = sum(len(buffer.content) for buffer in buffers if isinstance(buffer, _Inline))
        builder = flatbuffers.Builder(weights + 2**24)
        builder.Finish(model.Pack(builder), IDENTIFIER)
        return memoryview(builder.Bytes)[builder.Head() :]


@dataclass
class _Inline:
    """Stands in for the schema's `BufferT`, which does not align its data."""

    content: Tensor

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, len(self.content))
        return schema.BufferT(self.content if len(self.content) else None).Pack(builder)


@dataclass
class _Appended:
    content: Tensor
    offset: int = 1

    def Pack(self, builder: Any) -> Any:
        return schema.BufferT(None, self.offset, len(self.content)).Pack(builder)
