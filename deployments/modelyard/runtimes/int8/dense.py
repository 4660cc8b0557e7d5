"""A dense layer that begins in float32, watches its inputs, and is then quantised for them."""

import numpy as np

from modelyard.core.tensors import Tensor
from modelyard.runtimes.int8 import product
from modelyard.runtimes.int8.elementwise import ACTIVATIONS, IDENTITY, activate

_TINY = 1e-12
_OUTPUTS_AT_ONCE = 256  # so that quantising works within the cache


class Dense:
    def __init__(self, weight: Tensor, bias: Tensor | None = None, activation: str = "") -> None:
        """`weight` is [outputs, inputs]."""
        self.outputs = len(weight)
        self._weight: Tensor | None = np.asarray(weight)
        self._bias = np.zeros(self.outputs, np.float32) if bias is None else np.array(bias)
        self._activation = ACTIVATIONS[activation] if activation else IDENTITY
        self._moments = np.zeros((3, weight.shape[1]))  # of each input: count, sum, sum of squares

    def __call__(self, inputs: Tensor, outputs: Tensor | None = None) -> Tensor:
        """[tokens, inputs] -> [tokens, outputs], both float32."""
        if outputs is None:
            outputs = np.empty((len(inputs), self.outputs), np.float32)
        if self._weight is None:
            matrix = self._panels, self._scales, self._bias
            product.multiply(inputs, self._input_scales, *matrix, self._activation, outputs)
        else:
            self._moments += [
                np.full_like(inputs[0], len(inputs)),
                inputs.sum(0),
                (inputs**2).sum(0),
            ]
            np.add(inputs @ self._weight.T, self._bias, out=outputs)
            activate(outputs.reshape(-1), self._activation)
        return outputs

    def forget_inputs(self) -> None:
        self._moments[:] = 0

    def quantize(self) -> None:
        """A weight's rounding error is multiplied by its input, and a few inputs are very large.

        So the weights of inputs that vary widely are stretched, which rounds them more finely.
        The error that is left, times the inputs' mean, is known, and is taken out of the bias.
        """
        assert self._weight is not None
        count, total, squares = self._moments
        mean = total / count
        spread = np.sqrt(np.maximum(squares / count - mean**2, 0))
        size = np.sqrt(np.einsum("oi,oi->i", self._weight, self._weight))
        # An input that the sample left quiet may be loud on other text, so none counts as quiet.
        stretch = np.sqrt(_relative(spread).clip(min=1) / _relative(size).clip(min=0.1))
        stretch = stretch.astype(np.float32)
        stretched_mean = (mean / stretch).astype(np.float32)

        steps = np.empty(self._weight.shape, np.int8)
        self._scales = np.empty(self.outputs, np.float32)
        for start in range(0, self.outputs, _OUTPUTS_AT_ONCE):
            part = slice(start, start + _OUTPUTS_AT_ONCE)
            exact = self._weight[part] * stretch
            self._scales[part] = scales = np.abs(exact).max(1).clip(min=_TINY) / 127
            exact /= scales[:, None]
            steps[part] = rounded = np.rint(exact)
            self._bias[part] += (exact - rounded) @ stretched_mean * scales
        self._panels, self._input_scales, self._weight = product.pack(steps), 1 / stretch, None


def _relative(sizes: Tensor) -> Tensor:
    return sizes / max(float(np.median(sizes)), _TINY)
