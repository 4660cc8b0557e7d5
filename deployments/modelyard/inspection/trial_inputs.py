"""Inputs for a first request, found by running them: a free dimension may have a least size."""

import math

import numpy as np

from modelyard.batching.inputs import default_signature
from modelyard.core.contracts import TensorRuntime
from modelyard.core.errors import ModelyardError
from modelyard.core.signatures import TensorSpec
from modelyard.core.tensors import STRING, Tensor, numpy_dtype
from modelyard.inspection.findings import Trial

_FREE_SIZES = (1, 24, 224)
_MOST_VALUES = 2**22


def find_trial(runtime: TensorRuntime) -> Trial | None:
    """Prefers the default signature. None if the model accepts nothing that is made up."""
    default = default_signature(runtime.signatures)
    for signature in sorted(runtime.signatures.values(), key=lambda s: s.name != default):
        if signature.method != "predict" or not signature.inputs:
            continue
        for size in _FREE_SIZES:
            rows = signature.fixed_batch or 1
            shapes = {spec: _shape(spec, rows, size) for spec in signature.inputs}
            if sum(map(math.prod, shapes.values())) > _MOST_VALUES:
                break
            inputs = {spec.name: _filled(spec, shape) for spec, shape in shapes.items()}
            try:
                runtime.predict(signature.name, inputs)
            except ModelyardError:
                continue
            return Trial(None if signature.name == default else signature.name, inputs)
    return None


def _shape(spec: TensorSpec, rows: int, free_size: int) -> list[int]:
    if spec.shape is None:
        return [rows] if free_size == 1 else []
    sizes = enumerate(spec.shape)
    return [size or (rows if axis == spec.batch_axis else free_size) for axis, size in sizes]


def _filled(spec: TensorSpec, shape: list[int]) -> Tensor:
    return np.full(shape, b"Hello" if spec.dtype == STRING else 1, numpy_dtype(spec.dtype))
