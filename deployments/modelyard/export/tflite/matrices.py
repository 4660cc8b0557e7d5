"""A weight matrix in the precision of the file, and the operators that apply it.

LiteRT's int8 product gives each row of activations one scale. GPT-2 has a few channels that are
hundreds of times larger than the rest, which would leave the rest only a step or two.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from modelyard.core.tensors import Tensor
from modelyard.export.tflite.flatbuffer import Value
from modelyard.export.tflite.operators import Operators

_TINY = 1e-8


class Matrix(Protocol):
    def apply(self, ops: Operators, rows: Value) -> Value:
        """[rows, in] -> [rows, out], with the bias."""

    def look_up(self, ops: Operators, indices: Value) -> Value:
        """[n] -> [n, in]: the matrix as an embedding table."""


@dataclass(frozen=True)
class FloatMatrix:
    weight: Tensor  # [out, in], in float32 or float16
    bias: Tensor | None = None

    def apply(self, ops: Operators, rows: Value) -> Value:
        return ops.dense(rows, self.weight, self.bias)

    def look_up(self, ops: Operators, indices: Value) -> Value:
        return ops.gather(self.weight, indices)


class Int8Matrix:
    """Three changes that are exact in real numbers make the rounding harmless.

    1. Each input channel's mean is subtracted, and its product moves into the bias.
    2. The channels that vary most skip the int8 product, and get a small one in float32.
    3. The others are scaled, so that activations and weights share what unevenness is left.
    """

    def __init__(self, matrix: FloatMatrix, seen: Tensor, float_channels: int = 0) -> None:
        """`seen` is [tokens, in]: what the matrix was applied to, on sample text."""
        weight = matrix.weight
        self._mean = seen.mean(0)
        self._bias = weight @ self._mean + (0 if matrix.bias is None else matrix.bias)

        peaks = np.abs(seen - self._mean).max(0)
        self._kept = np.sort(np.argsort(-peaks)[:float_channels]).astype(np.int32)
        self._kept_weight = weight[:, self._kept]

        # A channel that the sample left quiet may be loud on other text, so none is amplified.
        ratios = _relative(peaks).clip(min=1) / _relative(np.abs(weight).max(0)).clip(min=0.1)
        stretch = np.sqrt(ratios)
        stretch[self._kept] = 1
        self._column_scales = 1 / stretch
        self._input_scales = self._column_scales.copy()
        self._input_scales[self._kept] = 0

        stretched = weight * stretch
        self._row_scales = np.abs(stretched).max(1).clip(min=_TINY) / 127
        stretched /= self._row_scales[:, None]
        self._steps = np.rint(stretched, out=stretched).astype(np.int8)

    def apply(self, ops: Operators, rows: Value) -> Value:
        centred = ops.subtract(rows, self._mean)
        weight = ops.graph.constant(self._steps, self._row_scales)
        product = ops.dense(ops.multiply(centred, self._input_scales), weight, self._bias)
        if not len(self._kept):
            return product
        return ops.add(product, ops.dense(ops.gather(centred, self._kept, 1), self._kept_weight))

    def look_up(self, ops: Operators, indices: Value) -> Value:
        steps = ops.to_float(ops.gather(self._steps, indices))
        row_scales = ops.reshape(ops.gather(self._row_scales, indices), *indices.shape, 1)
        return ops.multiply(ops.multiply(steps, row_scales), self._column_scales)


def _relative(sizes: Tensor) -> Tensor:
    return sizes / max(float(np.median(sizes)), _TINY)
