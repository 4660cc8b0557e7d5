"""A request's biases and its grammar's mask, applied on the device."""

from collections import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from modelyard.backends.xla.sampling import Penalties, penalise
from modelyard.core.generation import MAX_LOGIT_BIASES
from modelyard.generation.contract import Sequence
from modelyard.generation.sampling import LARGEST


class Steering(NamedTuple):
    tokens: Any
    biases: Any
    """Both are [rows, MAX_LOGIT_BIASES]. Padding names a token past the vocabulary."""
    allowed: Any
    """A row is a `Sequence.allowed`."""


def steering_for(sequences: abc.Sequence[Sequence], rows: int, vocabulary: int) -> Steering:
    batch = Steering(
        np.full((rows, MAX_LOGIT_BIASES), vocabulary, np.int32),
        np.zeros((rows, MAX_LOGIT_BIASES), np.float32),
        np.full((rows, -(-vocabulary // 8)), 0xFF, np.uint8),
    )
    for row, sequence in enumerate(sequences):
        if biases := sequence.request.logit_bias:
            count = len(biases)
            batch.tokens[row, :count], batch.biases[row, :count] = zip(*biases, strict=True)
        if sequence.allowed is not None:
            batch.allowed[row] = sequence.allowed[: batch.allowed.shape[1]]
    return batch


def steer(logits: Array, steering: Steering, penalties: Penalties) -> Array:
    """`generation.sampling.adjust`, for [rows, vocabulary]."""
    rows, vocabulary = logits.shape
    logits = logits.at[jnp.arange(rows)[:, None], steering.tokens].add(steering.biases, mode="drop")
    allowed = jnp.unpackbits(steering.allowed, axis=1, count=vocabulary, bitorder="little")
    return penalise(logits, penalties) - jnp.where(allowed, 0, LARGEST)
