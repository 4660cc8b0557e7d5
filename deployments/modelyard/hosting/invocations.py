"""Fits the request of a client that knows no signature, as multi-model-server's do not, to one."""

import math
from collections.abc import Mapping
from dataclasses import replace

from modelyard.batching.inputs import find_signature, refusal
from modelyard.core.calls import BODY, SOLE_INPUT, InvokeCall, PredictCall
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.images import is_image
from modelyard.core.signatures import LABELS_SIGNATURE, Signature, TensorSpec
from modelyard.core.tensors import STRING, PackedTensor
from modelyard.hosting.clients import Conventions


def as_prediction(
    call: InvokeCall, signatures: Mapping[str, Signature], conventions: Conventions
) -> PredictCall:
    """An image for a classifier asks for its best labels, and all else for the model's outputs."""
    if conventions.why_no_invocations:
        raise InvalidRequest(conventions.why_no_invocations)
    signature = find_signature(signatures, None)
    if signature.any_inputs:
        inputs = {SOLE_INPUT: call.inputs[BODY]} if call.inputs.keys() == {BODY} else call.inputs
    else:
        inputs = {
            spec.name: _input(spec, call, signature, conventions) for spec in signature.inputs
        }
    strings = {name: one.unpack() for name, one in inputs.items() if one.dtype == STRING}
    if any(conventions.images.takes(signature, *named) for named in strings.items()):
        if conventions.why_no_labels:
            raise InvalidRequest(conventions.why_no_labels)
        labelled = signatures.get(LABELS_SIGNATURE)
        if labelled and [spec.name for spec in labelled.outputs] == ["labels", "scores"]:
            return PredictCall(inputs, LABELS_SIGNATURE)
    return PredictCall(inputs, signature.name)


def _input(
    spec: TensorSpec, call: InvokeCall, signature: Signature, conventions: Conventions
) -> PackedTensor:
    part = _part_for(spec, call, signature)
    tensor = call.inputs[part]
    if part not in call.shapeless:
        return tensor
    if tensor.dtype != STRING:
        declared = conventions.declared_shapes.get(spec.name)
        return replace(tensor, shape=_rows_of_table(tensor.shape, spec, declared, signature))
    if spec.dtype == STRING:
        return tensor if spec.shape is None else replace(tensor, shape=(1,) * len(spec.shape))
    if not (is_image(tensor.data[0]) or conventions.images.inputs):
        raise refusal(
            f"Input {spec.name!r} takes numbers. Send them with the Content-Type "
            "application/json, text/csv or application/x-npy",
            signature,
        )
    return tensor


def _part_for(spec: TensorSpec, call: InvokeCall, signature: Signature) -> str:
    names = [spec.name]
    if len(signature.inputs) == 1:
        names += [BODY, "data", *(call.inputs if len(call.inputs) == 1 else ())]
    if (name := next((name for name in names if name in call.inputs), None)) is None:
        came = ", ".join(excerpt(name) for name in list(call.inputs)[:8]) or "none"
        raise refusal(
            f"Input {spec.name!r} needs a form field or a JSON key of its name, got: {came}",
            signature,
        )
    return name


def _rows_of_table(
    table: tuple[int, ...], spec: TensorSpec, declared: tuple[int, ...] | None, signature: Signature
) -> tuple[int, ...]:
    """A line holds one row, flattened. A single line or column may hold several."""
    shape = declared if declared and all(declared[1:]) else spec.shape
    if not shape or spec.batch_axis or not all(shape[1:]):
        return table
    row = tuple(filter(None, shape[1:]))
    (lines, columns), width = table, math.prod(row)
    if columns != width and (min(lines, columns) > 1 or lines * columns % width):
        raise refusal(f"Each line of the CSV should have {width} values, got {columns}", signature)
    return lines * columns // width, *row
