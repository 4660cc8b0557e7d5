"""T5's relative positions: a learned bias for each bucket of distances, and each head."""

import numpy as np

from modelyard.core.tensors import Tensor


def encoder_bias(table: Tensor, reach: int, tokens: int) -> Tensor:
    """[buckets, heads] -> [heads, queries, keys]. Each direction has half of the buckets."""
    ahead, half = np.arange(tokens) - np.arange(tokens)[:, None], len(table) // 2
    bias: Tensor = table.T[:, _buckets(np.abs(ahead), half, reach) + half * (ahead > 0)]
    return bias


def decoder_bias(table: Tensor, reach: int) -> Tensor:
    """[buckets, heads] -> [distances, heads]. The last row stands for any greater distance."""
    bias: Tensor = table[_buckets(np.arange(reach + 1), len(table), reach)]
    return bias


def _buckets(distances: Tensor, count: int, reach: int) -> Tensor:
    """Exact when near, then logarithmic as far as `reach`."""
    exact = count // 2
    share = np.log2(np.maximum(distances, exact) / exact) / np.log2(reach / exact)
    far = np.minimum(exact + (share * (count - exact)).astype(np.int32), count - 1)
    return np.where(distances < exact, distances, far)
