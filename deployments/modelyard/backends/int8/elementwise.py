"""Norms, activations and rotations, written so that LLVM vectorises them."""

import numpy as np
from numpy.typing import ArrayLike

from modelyard.backends.int8.jit import inlined, kernel
from modelyard.core.tensors import Tensor

f32 = np.float32  # a Python float would widen the whole expression

IDENTITY, _RELU, _TANH_GELU, _GELU, _SILU, _TANH = range(6)
ACTIVATIONS = {
    "gelu_new": _TANH_GELU,
    "gelu_fast": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "gelu": _GELU,
    "relu": _RELU,
    "silu": _SILU,
    "swish": _SILU,
    "tanh": _TANH,
}


@inlined
def exp(x: np.float32) -> np.float32:
    """To 1e-5. The C library's takes one value at a time."""
    octaves = x * f32(1.442695)
    octaves = f32(-126) if octaves < f32(-126) else f32(126) if octaves > f32(126) else octaves
    whole = np.rint(octaves)
    rest = (octaves - whole) * f32(0.6931472)
    series = f32(1 / 6) + rest * (f32(1 / 24) + rest * f32(1 / 120))
    series = f32(1) + rest * (f32(1) + rest * (f32(1 / 2) + rest * series))
    return f32(series * np.int32((np.int32(whole) + 127) << 23).view(f32))


@inlined
def _sigmoid(x: np.float32) -> np.float32:
    return f32(1) / f32(f32(1) + exp(-x))


@inlined
def _normal_cdf(x: np.float32) -> np.float32:
    """Abramowitz and Stegun's formula 26.2.17."""
    t = f32(1) / (f32(1) + f32(0.2316419) * abs(x))
    series = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
    series = t * (f32(0.319381530) + t * (f32(-0.356563782) + t * series))
    tail = f32(0.39894228) * f32(exp(f32(-0.5) * x * x) * series)
    return tail if x < 0 else f32(1) - tail


@kernel("void(f4[::1], i8)")
def activate(values: Tensor, activation: int) -> None:
    if activation == _RELU:
        for n in range(len(values)):
            values[n] = f32(0) if values[n] < 0 else values[n]
    elif activation == _TANH_GELU:
        for n in range(len(values)):
            x = values[n]
            values[n] = x * _sigmoid(x * (f32(1.5957691) + f32(0.0713548) * x * x))
    elif activation == _GELU:
        for n in range(len(values)):
            values[n] *= _normal_cdf(values[n])
    elif activation == _SILU:
        for n in range(len(values)):
            values[n] *= _sigmoid(values[n])
    elif activation == _TANH:
        for n in range(len(values)):
            values[n] = f32(2) * _sigmoid(f32(2) * values[n]) - f32(1)


class Norm:
    """A layer norm; without a bias, T5's, which does not centre."""

    def __init__(self, epsilon: float, weight: ArrayLike, bias: ArrayLike | None = None) -> None:
        weight = np.array(weight)
        shift = np.zeros_like(weight) if bias is None else np.array(bias)
        self._settings = weight, shift, epsilon, bias is not None

    def __call__(self, hidden: Tensor) -> Tensor:
        normed = np.empty_like(hidden)
        _normalize(hidden, normed, *self._settings)
        return normed


@kernel("void(f4[:, ::1], f4[:, ::1], f4[::1], f4[::1], f4, b1)")
def _normalize(
    hidden: Tensor, normed: Tensor, weight: Tensor, bias: Tensor, epsilon: float, centre: bool
) -> None:
    tokens, width = hidden.shape
    for token in range(tokens):
        mean = squares = f32(0)
        if centre:
            for n in range(width):
                mean += hidden[token, n]
            mean /= f32(width)
        for n in range(width):
            squares += (hidden[token, n] - mean) * (hidden[token, n] - mean)
        scale = f32(1) / np.sqrt(squares / f32(width) + epsilon)
        for n in range(width):
            normed[token, n] = (hidden[token, n] - mean) * scale * weight[n] + bias[n]


@kernel("void(f4[:, ::1], f4[:, ::1], f4)")
def normalize_heads(projected: Tensor, weight: Tensor, epsilon: float) -> None:
    """In place, as `HeadNorm` describes it."""
    heads, channels = weight.shape
    for token in range(len(projected)):
        for head in range(heads):
            values, squares = projected[token, head * channels :], f32(0)
            for n in range(channels):
                squares += values[n] * values[n]
            scale = f32(1) / np.sqrt(squares / f32(channels) + epsilon)
            for n in range(channels):
                values[n] *= scale * weight[head, n]


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], i8)")
def rotate(projected: Tensor, cos: Tensor, sin: Tensor, heads: int) -> None:
    """In place, as `Rotary` describes it. `cos` and `sin` are [tokens, channels / 2]."""
    half = cos.shape[1]
    for token in range(len(projected)):
        for start in range(0, 2 * half * heads, 2 * half):
            first, second = projected[token, start:], projected[token, start + half :]
            for n in range(half):
                x, y = first[n], second[n]
                first[n] = x * cos[token, n] - y * sin[token, n]
                second[n] = y * cos[token, n] + x * sin[token, n]
