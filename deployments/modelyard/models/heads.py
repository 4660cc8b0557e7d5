"""Task heads: from an encoder's states to scores, for whole texts or for each token.

A head is a tiny part of the work, so it runs in NumPy after any backend. It adds no compiled
shapes, and stays in float32.
"""

from collections.abc import Callable, Sequence

import numpy as np

from modelyard.core.tensors import Tensor
from modelyard.models.operations import Linear


def _sigmoid(logits: Tensor) -> Tensor:
    scores: Tensor = np.exp(-np.logaddexp(0, -logits))
    return scores


def _softmax(logits: Tensor) -> Tensor:
    powers: Tensor = np.exp(logits - logits.max(axis=-1, keepdims=True))
    powers /= powers.sum(axis=-1, keepdims=True)
    return powers


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda values: values,
    "relu": lambda values: np.maximum(values, 0),
    "sigmoid": _sigmoid,
    "softmax": _softmax,
    "tanh": np.tanh,
}


def logits(layers: Sequence[Linear], states: Tensor) -> Tensor:
    """[rows, width] -> [rows, labels]. A text's row is its first token's state."""
    for layer in layers:
        # Not a matmul, whose rounding depends on the batch, and whose threads fight the kernels'.
        outputs = np.einsum("ri,oi->ro", states, layer.weight) + layer.bias
        states = ACTIVATIONS[layer.activation or "identity"](outputs)
    return states
