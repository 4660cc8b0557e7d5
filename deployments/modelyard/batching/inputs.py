"""Checking a request's tensors against a signature, before it is queued."""

from collections.abc import Mapping

import numpy as np

from modelyard.core.calls import SOLE_INPUT
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature
from modelyard.core.tensors import Tensor, Tensors, dtype_name, numpy_dtype


def default_signature(signatures: Mapping[str, Signature]) -> str | None:
    """`default` is what a TF1 Hub module calls it."""
    for name in (DEFAULT_SIGNATURE, "default"):
        if name in signatures:
            return name
    return next(iter(signatures)) if len(signatures) == 1 else None


def find_signature(signatures: Mapping[str, Signature], name: str | None) -> Signature:
    wanted = name or DEFAULT_SIGNATURE
    if wanted == DEFAULT_SIGNATURE:
        wanted = default_signature(signatures) or wanted
    if wanted not in signatures:
        known = ", ".join(signatures)
        raise InvalidRequest(f"There is no signature {excerpt(wanted)}. The model has: {known}.")
    return signatures[wanted]


def refusal(problem: str, signature: Signature) -> InvalidRequest:
    return InvalidRequest(f"{problem.rstrip('.')}. The signature is {signature}.")


def conform(
    inputs: Tensors,
    signature: Signature,
    *,
    ignore_unknown: bool = False,
    exact_dtypes: bool = False,
) -> Tensors:
    """The inputs under the signature's names and in its dtypes.

    Shapes are left to the runtime: TF Serving's clients rely on declared ones not being enforced.
    """
    if signature.any_inputs:
        return inputs
    names = [spec.name for spec in signature.inputs]
    if SOLE_INPUT in inputs and len(inputs) == 1:
        if len(names) != 1:
            raise refusal(f"Got one unnamed input, but the model takes {len(names)}", signature)
        inputs = {names[0]: inputs[SOLE_INPUT]}
    problems = [f"input {name!r} is missing" for name in names if name not in inputs]
    if not ignore_unknown:
        problems += [f"input {excerpt(name)} is unknown" for name in inputs if name not in names]
    if problems:
        raise refusal(f"Wrong inputs: {', '.join(problems[:8])}", signature)
    try:
        return {
            spec.name: cast_losslessly(inputs[spec.name], spec.name, spec.dtype, exact_dtypes)
            for spec in signature.inputs
        }
    except ValueError as error:
        raise refusal(str(error), signature) from None


def cast_losslessly(tensor: Tensor, name: str, dtype: str, exact: bool = False) -> Tensor:
    """Rounding to a float's precision is allowed; any other change of value is a ValueError."""
    if dtype_name(tensor) == dtype:
        return tensor
    target = numpy_dtype(dtype)
    kind = "f" if dtype == "bfloat16" else target.kind
    accepted_kinds = {"f": "iuf", "i": "iu", "u": "iu"}.get(kind, "")
    if exact or (tensor.size and tensor.dtype.kind not in accepted_kinds):
        came = dtype_name(tensor)
        raise ValueError(f"Input {excerpt(name)} is not of expected type: {dtype} (got {came})")
    if tensor.dtype.kind in "iu" and dtype in ("float32", "float64"):
        return tensor.astype(target)  # no integer is too large for them
    with np.errstate(over="ignore"):
        cast = tensor.astype(target)
    lost = np.isinf(cast) & np.isfinite(tensor) if kind == "f" else cast != tensor
    if lost.any():
        value = tensor[lost].flat[0]
        raise ValueError(f"Input {excerpt(name)} holds {value}, which does not fit {dtype}")
    return cast
