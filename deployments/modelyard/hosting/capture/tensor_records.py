"""A prediction's tensors as JSON values, which `offline/tensor_rows.py` reads back exactly."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from modelyard.batching.rows import RowLayout
from modelyard.core.calls import SOLE_INPUT, PredictCall, Prediction
from modelyard.core.signatures import HANDLER_SIGNATURE, Signature
from modelyard.core.tensors import PackedTensor, Tensor, Tensors, unpack_all


def tensor_records(
    call: PredictCall, signature: Signature, answer: Prediction | None
) -> tuple[int, Iterator[dict[str, Any]]]:
    specs = {spec.name: spec for spec in signature.inputs}
    inputs = _without_headers(call.inputs, signature)
    if len(specs) == 1 and inputs.keys() == {SOLE_INPUT}:
        inputs = dict.fromkeys(specs, inputs[SOLE_INPUT])
    if not signature.any_inputs:
        inputs = {name: tensor for name, tensor in inputs.items() if name in specs}
    outputs = _without_headers(answer.outputs, signature) if answer else {}
    # An image file is a string, and a row of its own whatever axis its pixels' rows are on.
    axes = {
        name: min(specs[name].batch_axis if name in specs else 0, max(tensor.ndim - 1, 0))
        for name, tensor in inputs.items()
    }
    if len(specs) == 1 and _is_one_file(inputs, signature):
        inputs = {name: tensor.reshape(1) for name, tensor in inputs.items()}
    options = {"options": {"signature": signature.name}}
    if not (rows := RowLayout(axes).count(inputs)):
        whole = {"tensors": _values(inputs), **options}
        return 1, iter([whole | ({"answer": _values(outputs)} if answer else {})])
    is_bare = len(specs) == 1 or inputs.keys() == {SOLE_INPUT}
    output_axes = _output_axes(outputs, rows, next(iter(axes.values())))

    def record(row: int) -> dict[str, Any]:
        values = _values(_row(inputs, axes, row))
        found = {"inputs": values.popitem()[1] if is_bare else values, **options}
        if answer and output_axes is not None:
            found["answer"] = _values(_row(outputs, output_axes, row))
        elif answer and row == 0:
            found["request_answer"] = _values(outputs)
        return found

    return rows, map(record, range(rows))


def _without_headers(packed: Mapping[str, PackedTensor], signature: Signature) -> Tensors:
    """An archive's handler is given a request's HTTP headers, which may hold cookies or tokens."""
    tensors = unpack_all(packed)
    if signature.name == HANDLER_SIGNATURE and signature.stateful:
        tensors.pop("headers", None)
    return tensors


def _is_one_file(inputs: Tensors, signature: Signature) -> bool:
    tensor = inputs[signature.inputs[0].name]
    return tensor.dtype == object and tensor.ndim == 0 and signature.inputs[0].shape != ()


def _output_axes(outputs: Tensors, rows: int, batch_axis: int) -> dict[str, int | None] | None:
    """None if the outputs are not by row. For a single row, an output may lack the axis."""
    axes = {
        name: next((axis for axis in (batch_axis, 0) if one.shape[axis:][:1] == (rows,)), None)
        for name, one in outputs.items()
    }
    return axes if rows == 1 or None not in axes.values() else None


def _row(tensors: Tensors, axes: Mapping[str, int | None], row: int) -> Tensors:
    return {
        name: one if (axis := axes[name]) is None else one[(slice(None),) * axis + (row, ...)]
        for name, one in tensors.items()
    }


def _values(tensors: Tensors) -> dict[str, Any]:
    return {name: _value(tensor) for name, tensor in tensors.items()}


def _value(tensor: Tensor) -> Any:
    """An array where orjson can write one, which is many times faster than a list."""
    if tensor.dtype == object:
        return np.asarray(np.frompyfunc(_string, 1, 1)(tensor)).tolist()
    if tensor.dtype.kind == "c":
        return tensor.astype(str).tolist()
    if tensor.dtype.name in ("float16", "bfloat16"):
        tensor = tensor.astype(np.float32)
    if not (finite := np.isfinite(tensor)).all():  # JSON has no number for them.
        return np.where(finite, tensor.astype(object), tensor.astype(str).astype(object)).tolist()
    return np.ascontiguousarray(tensor) if tensor.ndim and tensor.size else tensor.tolist()


def _string(item: bytes) -> str | dict[str, str]:
    try:
        return item.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(item).decode()}
