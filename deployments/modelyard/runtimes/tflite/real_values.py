"""A quantised signature's twin, which takes and gives the real numbers that its integers mean."""

from dataclasses import replace

import numpy as np

from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import Tensor
from modelyard.runtimes.tflite.model_file import Function, Port

SUFFIX = "_float"


def is_quantized(function: Function) -> bool:
    return any(port.scales for port in (*function.inputs.values(), *function.outputs.values()))


def twin_of(signature: Signature, function: Function) -> Signature:
    def real(spec: TensorSpec, port: Port) -> TensorSpec:
        return replace(spec, dtype="float32") if port.scales else spec

    return replace(
        signature,
        name=signature.name + SUFFIX,
        inputs=tuple(real(spec, function.inputs[spec.name]) for spec in signature.inputs),
        outputs=tuple(real(spec, function.outputs[spec.name]) for spec in signature.outputs),
    )


def quantize(values: Tensor, port: Port) -> Tensor:
    """Rounds to the nearest step. Clips by one step at most, as ranges often end just short."""
    if not port.scales:
        return values
    scale, zero_point = _parameters(port, values.ndim)
    limits = np.iinfo(port.spec.dtype)
    steps = np.rint(values / scale) + zero_point
    if (outside := ~((steps >= limits.min - 1) & (steps <= limits.max + 1))).any():
        low, high = (
            np.broadcast_to((limit - zero_point) * scale, steps.shape)[outside].flat[0]
            for limit in (limits.min, limits.max)
        )
        value = np.broadcast_to(values, steps.shape)[outside].flat[0]
        raise InvalidRequest(
            f"Input {excerpt(port.spec.name)} holds {value:g}, "
            f"but is quantised for values from {low:g} to {high:g}"
        )
    return np.asarray(steps.clip(limits.min, limits.max), port.spec.dtype)


def dequantize(steps: Tensor, port: Port) -> Tensor:
    if not port.scales:
        return steps
    scale, zero_point = _parameters(port, steps.ndim)
    return np.asarray((steps - zero_point) * scale, np.float32)


def _parameters(port: Port, rank: int) -> tuple[Tensor, Tensor]:
    shape = [-1, *[1] * (rank - port.quantized_axis - 1)] if len(port.scales) > 1 else []
    scale, zero_point = np.array(port.scales), np.array(port.zero_points, np.float64)
    return scale.reshape(shape), zero_point.reshape(shape)
