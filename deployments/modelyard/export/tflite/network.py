"""GPT-2's arithmetic as TFLite graphs: a whole window, or one token beside a cache."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from modelyard.core.tensors import Tensor
from modelyard.export.tflite.flatbuffer import Graph, Value
from modelyard.export.tflite.matrices import Matrix
from modelyard.export.tflite.operators import Operators
from modelyard.runtimes.tflite.gpt2_layout import INPUT_IDS, LOGITS, POSITIONS, cache_names

HEAD, EMBEDDING = "head", "embedding"
_MASKED = -1e30

_tanh_gelu = partial(Operators.gelu, approximate=True)


def _silu(ops: Operators, value: Value) -> Value:
    return ops.multiply(value, ops.unary("LOGISTIC", value))


ACTIVATIONS: dict[str, Callable[[Operators, Value], Value]] = {
    "gelu_new": _tanh_gelu,
    "gelu_fast": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "gelu": partial(Operators.gelu, approximate=False),
    "relu": lambda ops, value: ops.unary("RELU", value),
    "silu": _silu,
    "swish": _silu,
    "tanh": lambda ops, value: ops.unary("TANH", value),
}

Attend = Callable[[int, Value, Value, Value], Value]
"""(layer, queries, keys, values) -> attended values. All are [batch, heads, tokens, head width]."""


@dataclass(frozen=True)
class Parameters:
    heads: int
    epsilon: float
    activation: str
    attention_scales: list[float]
    """One a layer."""
    positions: Tensor
    norms: Mapping[str, tuple[Tensor, Tensor]]
    """Gain and bias, under the name of the matrix that follows."""
    matrices: Mapping[str, Matrix]
    """Has no `EMBEDDING` where that is tied to `HEAD`."""


class Network:
    """Writes one signature into an empty graph."""

    def __init__(self, graph: Graph, parameters: Parameters, batch: int, length: int) -> None:
        self._graph, self._ops = graph, Operators(graph)
        self._parameters = parameters
        self._batch, self._length = batch, length
        self._width = parameters.positions.shape[1]
        self._positions = parameters.positions[:length]
        self.matrix_inputs: dict[str, Value] = {}

    def write_window(self, *, with_cache: bool) -> None:
        ops, length = self._ops, self._length
        tokens = self._graph.input(INPUT_IDS, (self._batch, length), "int32")
        mask = ops.value(np.triu(np.full((length, length), _MASKED, np.float32), 1))
        cache: dict[str, Value] = {}

        def attend(layer: int, queries: Value, keys: Value, values: Value) -> Value:
            if with_cache:
                cache.update(zip(cache_names(layer), (keys, values), strict=True))
            scores = ops.add(ops.matmul(queries, keys, transposed=True), mask)
            return ops.matmul(ops.softmax(scores), values)

        logits = self._logits(tokens, ops.value(self._positions), attend)
        for name, value in {LOGITS: logits, **cache}.items():
            self._graph.output(name, value)

    def write_step(self) -> None:
        """Gives only the new token's keys and values: a whole cache out would be one more copy."""
        ops, batch, length = self._ops, self._batch, self._length
        tokens = self._graph.input(INPUT_IDS, (batch, 1), "int32")
        positions = self._graph.input(POSITIONS, (batch, 1), "int32")
        embedded_positions = ops.gather(self._positions, positions)
        # Negative from the token's own position on, where the cache holds nothing yet.
        distance = ops.subtract(
            ops.reshape(ops.to_float(positions), batch, 1, 1, 1),
            np.arange(1, length + 1, dtype=np.float32),
        )
        mask = ops.multiply(ops.minimum(distance, 0.0), -_MASKED)
        fresh: dict[str, Value] = {}

        def attend(layer: int, query: Value, key: Value, value: Value) -> Value:
            shape = (*key.shape[:2], length, key.shape[3])
            keys, values = (self._graph.input(n, shape, "float32") for n in cache_names(layer))
            fresh.update(zip(cache_names(layer), (key, value), strict=True))
            earlier = ops.add(ops.matmul(query, keys, transposed=True), mask)
            shares = ops.softmax(ops.join(earlier, ops.matmul(query, key, transposed=True)))
            own = ops.multiply(ops.cut(shares, length, 1), value)
            return ops.add(ops.matmul(ops.cut(shares, 0, length), values), own)

        logits = self._logits(tokens, embedded_positions, attend)
        for name, value in {LOGITS: logits, **fresh}.items():
            self._graph.output(name, value)

    def _logits(self, tokens: Value, positions: Value, attend: Attend) -> Value:
        ops, matrices = self._ops, self._parameters.matrices
        rows = tokens.shape[0] * tokens.shape[1]
        embedded = matrices.get(EMBEDDING, matrices[HEAD]).look_up(ops, ops.reshape(tokens, rows))
        hidden = ops.add(ops.reshape(embedded, *tokens.shape, self._width), positions)
        hidden = ops.reshape(hidden, rows, self._width)
        activate = ACTIVATIONS[self._parameters.activation]
        for layer in range(len(self._parameters.attention_scales)):
            hidden = ops.add(hidden, self._attention(layer, hidden, attend))
            expanded = activate(ops, self._dense(f"{layer}.expand", hidden))
            hidden = ops.add(hidden, self._dense(f"{layer}.contract", expanded))
        logits = self._dense(HEAD, hidden)
        return ops.reshape(logits, *tokens.shape, logits.shape[1])

    def _attention(self, layer: int, hidden: Value, attend: Attend) -> Value:
        ops, width, heads = self._ops, self._width, self._parameters.heads
        shape = (self._batch, hidden.shape[0] // self._batch, heads, width // heads)
        projected = self._dense(f"{layer}.query_key_value", hidden)
        queries, keys, values = (
            ops.transpose(ops.reshape(ops.cut(projected, part * width, width), *shape), 0, 2, 1, 3)
            for part in range(3)
        )
        queries = ops.multiply(queries, self._parameters.attention_scales[layer])
        attended = ops.transpose(attend(layer, queries, keys, values), 0, 2, 1, 3)
        return self._dense(f"{layer}.attention_out", ops.reshape(attended, *hidden.shape))

    def _dense(self, name: str, rows: Value) -> Value:
        if name in self._parameters.norms:
            rows = self._normalize(rows, *self._parameters.norms[name])
        self.matrix_inputs[name] = rows
        return self._parameters.matrices[name].apply(self._ops, rows)

    def _normalize(self, rows: Value, gain: Tensor, bias: Tensor) -> Value:
        ops = self._ops
        centred = ops.subtract(rows, ops.mean(rows))
        variance = ops.add(ops.mean(ops.unary("SQUARE", centred)), self._parameters.epsilon)
        standardized = ops.multiply(centred, ops.unary("RSQRT", variance))
        return ops.add(ops.multiply(standardized, gain), bias)
