"""Whether two answers for the same row differ by more than rounding."""

from collections.abc import Sequence
from functools import reduce

import ml_dtypes
import numpy as np

from modelyard.core.tensors import Tensor

ROUNDING = 1e-4
"""Kernels for different batch sizes round differently: by this share of how much rows differ."""
HALF_ROUNDING = 2e-2
"""The same, for a model that computes in float16 or bfloat16."""


def is_float(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "fc" or tensor.dtype == ml_dtypes.bfloat16


def magnitude(tensor: Tensor) -> float:
    """The largest finite absolute value."""
    return float(np.abs(_finite(tensor)).max(initial=0)) if is_float(tensor) else 0


def spread(rows: Sequence[Tensor]) -> float:
    """The most that any value differs between these rows, which have one shape."""
    if not is_float(rows[0]):
        return 0
    values = [_finite(row).real for row in rows]
    return magnitude(reduce(np.maximum, values) - reduce(np.minimum, values))


def last_digits(tensor: Tensor) -> float:
    """What the tensor's own type rounds away, at its magnitude."""
    if not is_float(tensor):
        return 0
    share = HALF_ROUNDING if tensor.itemsize < 4 else 16 * float(np.finfo(tensor.dtype).eps)
    return share * magnitude(tensor)


def agree(alone: Tensor, batched: Tensor, tolerance: float) -> bool:
    """A NaN or an infinity in `alone`, such as the mean of no words, is no answer to keep."""
    if alone.shape != batched.shape or not (is_float(alone) and is_float(batched)):
        return np.array_equal(alone, batched)
    return bool((np.abs(_finite(alone) - batched) <= tolerance)[np.isfinite(alone)].all())


def _finite(tensor: Tensor) -> Tensor:
    wide = tensor.astype(np.float32) if tensor.itemsize < 4 else tensor
    return np.where(np.isfinite(wide), wide, 0)
