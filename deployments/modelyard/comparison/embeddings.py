"""Embeddings: each pair's cosine and length, and whether a set of them keeps its neighbours."""

import numpy as np

from modelyard.comparison.outcome import Outcome, measured, mismatch, share_of
from modelyard.comparison.tolerances import Tolerances
from modelyard.core.tensors import Tensor

NEIGHBOURS = 10
_TIE = 1e-6


def compare_embedding(a: Tensor, b: Tensor, tolerances: Tolerances) -> Outcome:
    if a.shape != b.shape:
        return mismatch(f"{a.size} dimensions became {b.size}")
    x, y = a.astype(np.float64), b.astype(np.float64)
    broken = [side for side, one in (("A", x), ("B", y)) if not np.isfinite(one).all()]
    if broken and np.array_equal(x, y, equal_nan=True):
        return Outcome("unknown", "both embeddings hold NaN or infinity", has_nan=True)
    if broken:
        return mismatch(f"the embedding of {' and '.join(broken)} holds NaN or infinity")
    if not x.size:
        return Outcome("unknown", "both embeddings are empty")
    if np.array_equal(x, y):
        return measured("", 0, cosine=1, length_change=0)
    length_a, length_b = float(np.linalg.norm(x)), float(np.linalg.norm(y))
    if not (length_a and length_b):
        return mismatch(f"the embedding of {'B' if length_a else 'A'} is all zeros")
    cosine = float(np.clip((x / length_a) @ (y / length_b), -1, 1))
    change = abs(length_b / length_a - 1)
    reason = ""
    if cosine < tolerances.min_cosine:
        reason = f"the cosine is {cosine:.6g}"
    elif change > tolerances.max_length_change:
        reason = f"length {length_a:.6g} became {length_b:.6g}"
    severity = max(
        share_of(1 - cosine, 1 - tolerances.min_cosine),
        share_of(change, tolerances.max_length_change),
    )
    return measured(reason, severity, cosine=cosine, length_change=change)


def neighbour_count(rows: int) -> int:
    """At most half of the others: any two models agree on the nearest 9 of 9."""
    return max(0, min(NEIGHBOURS, (rows - 1) // 2))


def neighbour_overlap(a: Tensor, b: Tensor) -> float:
    """The mean share of a row's nearest rows in `a` that are among its nearest in `b`.

    The two may differ in width. `neighbour_count` of their rows must be above 0.
    """
    count = neighbour_count(len(a))
    near_a, near_b = _nearest(a, count), _nearest(b, count)
    # Ties make a set larger. Dividing by the larger keeps equal vectors from matching anything.
    sizes = np.maximum(near_a.sum(1), near_b.sum(1))
    return float(((near_a & near_b).sum(1) / sizes).mean())


def _nearest(vectors: Tensor, count: int) -> Tensor:
    """A mask, rows by rows."""
    wide = vectors.astype(np.float64)
    unit = wide / np.linalg.norm(wide, axis=1, keepdims=True).clip(min=1e-300)
    cosines = unit @ unit.T
    np.fill_diagonal(cosines, -np.inf)
    last = np.partition(cosines, -count, axis=1)[:, -count, None]
    mask: Tensor = cosines >= last - _TIE
    return mask
