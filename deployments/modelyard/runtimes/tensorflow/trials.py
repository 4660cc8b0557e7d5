"""Runs on made-up inputs, at load. They are never made on a stateful signature."""

from collections.abc import Callable, Sequence

import numpy as np

from modelyard.core.errors import ModelyardError
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import STRING, Tensor, Tensors

Run = Callable[[Tensors], Tensors]


def attempt(run: Run, inputs: Tensors) -> Tensors | None:
    """None if the run fails, which is no fault: a model may well refuse a made-up input."""
    try:
        return run(inputs)
    except ModelyardError:
        return None


def warm_up(run: Run, signature: Signature) -> None:
    if not signature.stateful:
        attempt(run, _blank_inputs(signature, signature.fixed_batch or 1))


def find_fixed_batch(run: Run, signature: Signature) -> int | None:
    """The number of rows that the inputs declare, or that is baked in further on."""
    if declared := _leading_size(signature.inputs):
        return declared
    baked = _leading_size(signature.outputs)
    if signature.stateful or not baked:
        return None
    # An output of constant size may as well be a sum over any number of rows.
    fits, fits_more = (attempt(run, _blank_inputs(signature, n)) for n in (baked, baked + 1))
    return baked if fits and not fits_more else None


def _leading_size(specs: Sequence[TensorSpec]) -> int | None:
    sizes = {spec.shape[0] if spec.shape else None for spec in specs}
    return sizes.pop() if len(sizes) == 1 else None


def _blank_inputs(signature: Signature, rows: int) -> Tensors:
    return {spec.name: _blank(spec, rows) for spec in signature.inputs}


def _blank(spec: TensorSpec, rows: int) -> Tensor:
    declared = (None,) if spec.shape is None else spec.shape
    shape = [size or (1 if axis else rows) for axis, size in enumerate(declared)]
    return np.full(shape, b"", object) if spec.dtype == STRING else np.zeros(shape, spec.dtype)
