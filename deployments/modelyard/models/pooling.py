"""From a text's token vectors to one vector, in sentence-transformers' ways."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from modelyard.core.tensors import Tensor

# Each takes one text's [tokens, width].
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.sum(axis=0) / len(tokens),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens: np.average(tokens, 0, np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens: tokens[-1],
}


def pool(tokens: Tensor, modes: Sequence[str]) -> Tensor:
    return np.concatenate([POOLINGS[mode](tokens) for mode in modes], dtype=np.float32)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Of each pair of rows."""
    norms: Tensor = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray(np.vecdot(first, second) / norms)


@lru_cache(4096)
def pooling_weights(mode: str, length: int) -> Tensor:
    """Every mode but `max` is a weighted sum of the tokens."""
    return POOLINGS[mode](np.eye(length, dtype=np.float32)).copy()
