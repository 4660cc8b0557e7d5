"""The built-in operators that GPT-2 needs, each of which works out its result's shape."""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from modelyard.core.tensors import Tensor
from modelyard.export.tflite.flatbuffer import Graph, Value

Operand = Value | Tensor | float


class Operators:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def value(self, operand: Operand) -> Value:
        """A constant in float16 is widened, which an interpreter does once."""
        if isinstance(operand, Value):
            return operand
        array = operand if isinstance(operand, np.ndarray) else np.array([operand], np.float32)
        constant = self.graph.constant(array)
        if array.dtype == np.float16:
            return self.graph.apply("DEQUANTIZE", [constant], array.shape, version=3)
        return constant

    def add(self, left: Operand, right: Operand) -> Value:
        return self._broadcast("ADD", left, right, schema.AddOptionsT())

    def subtract(self, left: Operand, right: Operand) -> Value:
        return self._broadcast("SUB", left, right, schema.SubOptionsT())

    def multiply(self, left: Operand, right: Operand) -> Value:
        return self._broadcast("MUL", left, right, schema.MulOptionsT())

    def minimum(self, left: Operand, right: Operand) -> Value:
        return self._broadcast("MINIMUM", left, right, None)

    def unary(self, operator: str, value: Value) -> Value:
        return self.graph.apply(operator, [value], value.shape)

    def to_float(self, value: Value) -> Value:
        return self.graph.apply("CAST", [value], value.shape)

    def gelu(self, value: Value, *, approximate: bool) -> Value:
        return self.graph.apply("GELU", [value], value.shape, schema.GeluOptionsT(approximate))

    def softmax(self, value: Value) -> Value:
        return self.graph.apply("SOFTMAX", [value], value.shape, schema.SoftmaxOptionsT(beta=1.0))

    def mean(self, value: Value) -> Value:
        """Over the last axis, which is kept."""
        inputs = [value, self._integers([len(value.shape) - 1])]
        return self.graph.apply(
            "MEAN", inputs, (*value.shape[:-1], 1), schema.ReducerOptionsT(True)
        )

    def reshape(self, value: Value, *shape: int) -> Value:
        inputs, options = [value, self._integers(shape)], schema.ReshapeOptionsT(list(shape))
        return self.graph.apply("RESHAPE", inputs, shape, options, dtype=value.dtype)

    def transpose(self, value: Value, *axes: int) -> Value:
        shape = [value.shape[axis] for axis in axes]
        return self.graph.apply("TRANSPOSE", [value, self._integers(axes)], shape)

    def cut(self, value: Value, start: int, size: int) -> Value:
        """Along the last axis."""
        shape = (*value.shape[:-1], size)
        begin = self._integers([*[0] * (len(shape) - 1), start])
        return self.graph.apply("SLICE", [value, begin, self._integers(shape)], shape)

    def join(self, left: Value, right: Value) -> Value:
        """Along the last axis."""
        shape = (*left.shape[:-1], left.shape[-1] + right.shape[-1])
        options = schema.ConcatenationOptionsT(axis=len(shape) - 1)
        return self.graph.apply("CONCATENATION", [left, right], shape, options)

    def gather(self, table: Operand, indices: Operand, axis: int = 0) -> Value:
        table, indices = self.value(table), self.value(indices)
        shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
        options, version = schema.GatherOptionsT(axis), 2 if table.dtype == "int8" else 1
        return self.graph.apply(
            "GATHER", [table, indices], shape, options, dtype=table.dtype, version=version
        )

    def matmul(self, left: Value, right: Value, *, transposed: bool = False) -> Value:
        shape = (*left.shape[:-1], right.shape[-2 if transposed else -1])
        options = schema.BatchMatMulOptionsT(adjY=transposed)
        return self.graph.apply("BATCH_MATMUL", [left, right], shape, options)

    def dense(self, rows: Value, weight: Operand, bias: Tensor | None = None) -> Value:
        """[rows, in] and [out, in] -> [rows, out]. With int8 weights, each row is quantised too."""
        weight = self.value(weight)
        quantized = weight.dtype == "int8"
        return self.graph.apply(
            "FULLY_CONNECTED",
            [rows, weight, None if bias is None else self.value(bias)],
            (rows.shape[0], weight.shape[0]),
            schema.FullyConnectedOptionsT(asymmetricQuantizeInputs=quantized),
            version=12 if quantized else 1,
        )

    def _integers(self, numbers: Sequence[int]) -> Value:
        return self.graph.constant(np.array(numbers, np.int32))

    def _broadcast(self, operator: str, left: Operand, right: Operand, options: object) -> Value:
        left, right = self.value(left), self.value(right)
        shape = np.broadcast_shapes(left.shape, right.shape)
        return self.graph.apply(operator, [left, right], shape, options)
