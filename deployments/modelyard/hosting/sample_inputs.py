"""Inputs made up from a signature. There are several, since a free size may have a minimum."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import STRING, Tensor, Tensors, numpy_dtype

_FREE_SIZES = (1, 24, 224)
_MOST_VALUES = 2**22


def sample_inputs(
    signature: Signature, text: bytes = b"Hello", free_sizes: Sequence[int] = _FREE_SIZES
) -> Iterator[Tensors]:
    """In the order of `free_sizes`. Every string is `text`, and every number 1."""
    rows, tried = signature.fixed_batch or 1, []
    for size in free_sizes:
        shapes = {spec: _shape(spec, rows, size) for spec in signature.inputs}
        if sum(map(math.prod, shapes.values())) > _MOST_VALUES:
            continue
        if shapes not in tried:
            tried.append(shapes)
            yield {spec.name: _filled(spec, shape, text) for spec, shape in shapes.items()}


def _shape(spec: TensorSpec, rows: int, free_size: int) -> list[int]:
    if spec.shape is None:
        return [rows] if free_size == 1 else []
    sizes = enumerate(spec.shape)
    return [size or (rows if axis == spec.batch_axis else free_size) for axis, size in sizes]


def _filled(spec: TensorSpec, shape: list[int], text: bytes) -> Tensor:
    return np.full(shape, text if spec.dtype == STRING else 1, numpy_dtype(spec.dtype))
