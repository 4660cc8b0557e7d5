"""A dense layer that begins in float32, watches its inputs, and is then quantised for them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from modelyard.backends.int8 import product, sparse
from modelyard.backends.int8.elementwise import ACTIVATIONS, IDENTITY, activate
from modelyard.backends.int8.rounding import narrow_weight_step
from modelyard.core.tensors import Tensor

_TINY = 1e-12
_OUTPUTS_AT_ONCE = 256  # so that quantising works within the cache
# Skipping zeros pays while fewer than this share of the inputs are anything else.
_SPARSE_BELOW = 0.15


class Dense:
    def __init__(
        self, weight: ArrayLike, bias: ArrayLike | None = None, activation: str = ""
    ) -> None:
        """`weight` is [outputs, inputs]."""
        self._weight = np.asarray(weight)
        self.outputs, inputs = self._weight.shape
        self._bias = np.zeros(self.outputs, np.float32) if bias is None else np.array(bias)
        self._activation = ACTIVATIONS[activation] if activation else IDENTITY
        self._multiply: Callable[[Tensor, Tensor], None] | None = None
        # Of each input: how often it came, how often it was not zero, its sum, its sum of squares.
        self._moments = np.zeros((4, inputs))

    def __call__(self, inputs: Tensor, outputs: Tensor | None = None) -> Tensor:
        """[tokens, inputs] -> [tokens, outputs], both float32."""
        if outputs is None:
            outputs = np.empty((len(inputs), self.outputs), np.float32)
        (self._multiply or self._multiply_and_watch)(inputs, outputs)
        return outputs

    @property
    def is_quantized(self) -> bool:
        return self._multiply is not None

    def forget_inputs(self) -> None:
        self._moments[:] = 0

    def quantize(self, narrow: bool = False) -> None:
        """`narrow` rounds the inputs to 8 bits, not 16. It can be done again, until `settle`."""
        came, nonzero = self._moments[:2].sum(1)
        if self._activation == IDENTITY and nonzero < _SPARSE_BELOW * came:
            self._multiply = partial(sparse.multiply, sparse.quantize(self._weight, self._bias))
        else:
            self._multiply = partial(product.multiply, self._rounded(narrow))

    def settle(self) -> None:
        """Let the float32 weights go."""
        del self._weight

    def _multiply_and_watch(self, inputs: Tensor, outputs: Tensor) -> None:
        self._moments[0] += len(inputs)
        self._moments[1:] += [np.count_nonzero(inputs, 0), inputs.sum(0), (inputs**2).sum(0)]
        np.add(inputs @ self._weight.T, self._bias, out=outputs)
        activate(outputs.reshape(-1), self._activation)

    def _rounded(self, narrow: bool) -> product.Matrix:
        """A weight's rounding error is multiplied by its input, and a few inputs are very large.

        So the weights of inputs that vary widely are stretched, which rounds them more finely.
        The few with the largest products stay in float32, lest they coarsen all the others.
        The inputs' mean goes through the exact weights into the bias, so it meets no error.
        """
        count, _, total, squares = self._moments
        mean = total / count
        spread = np.sqrt(np.maximum(squares / count - mean**2, 0))
        size = np.sqrt(np.einsum("oi,oi->i", self._weight, self._weight))
        # An input that the sample left quiet may be loud on other text, so none counts as quiet.
        stretch = np.sqrt(_relative(spread).clip(min=1)) / _relative(size).clip(min=0.1)
        stretch = stretch.astype(np.float32)
        largest = np.maximum(self._weight.max(0), -self._weight.min(0))
        kept = np.argsort(-largest * spread)[: product.FLOAT_INPUTS].copy()
        scaling = np.stack([mean, 1 / stretch]).astype(np.float32)
        scaling[:, kept] = stretch[kept] = 0

        steps = np.empty(self._weight.shape, np.int8)
        scales = np.empty(self.outputs, np.float32)
        for start in range(0, self.outputs, _OUTPUTS_AT_ONCE):
            part = slice(start, start + _OUTPUTS_AT_ONCE)
            exact = self._weight[part] * stretch
            finest = narrow_weight_step(exact) if narrow else 0
            scales[part] = np.maximum(np.abs(exact).max(1) / 127, finest).clip(min=_TINY)
            steps[part] = np.rint(exact / scales[part, None])
        bias = self._bias + self._weight @ scaling[0]
        floats = product.pack_floats(scales, bias, self._weight[:, kept])
        return product.pack(steps, narrow), floats, scaling, kept, self._activation


def _relative(sizes: Tensor) -> Tensor:
    """To the median of those in use: in a pruned matrix, most may be zero."""
    used = sizes[sizes > _TINY]
    return sizes / (float(np.median(used)) if len(used) else 1)
