"""The REST `:predict` call, in its row and columnar forms."""

from typing import Any

from modelyard.batching.inputs import find_signature
from modelyard.core.calls import SOLE_INPUT, PredictCall, VersionChoice
from modelyard.core.errors import InvalidRequest, TooLarge, excerpt
from modelyard.core.tensors import Tensor, Tensors, pack_all
from modelyard.gateway.arguments import check_rows
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.wire.json_tensors import is_b64, tensor_from_json, tensor_to_json


def signature_name(body: dict[str, Any]) -> str | None:
    name = body.get("signature_name", "")
    if not isinstance(name, str):
        raise InvalidRequest("'signature_name' key must be a string value.")
    return name or None


async def predict(
    gateway: Gateway, model: str, version: VersionChoice, body: dict[str, Any]
) -> tuple[dict[str, object], int]:
    """The answer, and the version that gave it."""
    signature = signature_name(body)
    by_row = "instances" in body
    if by_row == ("inputs" in body):
        raise InvalidRequest("The body should have exactly one of 'instances' and 'inputs'.")
    key = "instances" if by_row else "inputs"
    columns = _columns_of_rows(body[key]) if by_row else _columns(body[key])
    inputs: Tensors = {}
    needed: set[str] | None = None
    for name, column in columns.items():
        field = f"{key}[{excerpt(name)}]" if name else key
        try:
            check_rows(field, len(column) if isinstance(column, list) else 1, gateway.limits)
            inputs[name] = tensor_from_json(field, column)
        except (InvalidRequest, TooLarge):
            # The columnar form passes over a name that is no input, whatever it holds.
            if by_row or name == SOLE_INPUT:
                raise
            if needed is None:
                needed = await _input_names(gateway, model, version, signature)
            if name in needed:
                raise
    call = PredictCall(
        pack_all(inputs), signature, version=version, ignore_unknown_inputs=not by_row
    )
    answer = await gateway.predict(model, call)
    outputs = {name: tensor.unpack() for name, tensor in answer.outputs.items()}
    content = {"predictions": _by_row(outputs)} if by_row else {"outputs": _by_column(outputs)}
    return content, answer.version


async def _input_names(
    gateway: Gateway, model: str, version: VersionChoice, signature: str | None
) -> set[str]:
    description = await gateway.describe(model, version)
    return {spec.name for spec in find_signature(description.signatures, signature).inputs}


def _is_named(value: object) -> bool:
    return isinstance(value, dict) and not is_b64(value)


def _columns(inputs: Any) -> dict[str, Any]:
    if inputs == {}:
        raise InvalidRequest("inputs: is empty. A signature without inputs needs gRPC.")
    return dict(inputs) if _is_named(inputs) else {SOLE_INPUT: inputs}


def _columns_of_rows(rows: Any) -> dict[str, Any]:
    if not isinstance(rows, list) or not rows:
        raise InvalidRequest(f"instances: should be a list, and not empty, got {excerpt(rows)}")
    if not _is_named(rows[0]):
        return {SOLE_INPUT: rows}
    names = rows[0].keys()
    for index, row in enumerate(rows):
        if not row or not _is_named(row) or row.keys() != names:
            raise InvalidRequest(
                f"instances.{index}: should be an object with the model's inputs as its keys, "
                f"like every instance, got {excerpt(row)}"
            )
    return {name: [row[name] for row in rows] for name in names}


def _to_json(name: str, tensor: Tensor) -> object:
    return tensor_to_json(tensor, binary=name.endswith("_bytes"))


def _by_column(outputs: Tensors) -> object:
    columns = {name: _to_json(name, tensor) for name, tensor in outputs.items()}
    return next(iter(columns.values())) if len(columns) == 1 else columns


def _by_row(outputs: Tensors) -> object:
    sizes = {tensor.shape[:1] for tensor in outputs.values()}
    if len(sizes) != 1 or () in sizes:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in outputs.items())
        raise InvalidRequest(
            f"The outputs have no rows in common ({shapes}). Send 'inputs', not 'instances'."
        )
    if len(outputs) == 1:
        return _by_column(outputs)
    return [
        {name: _to_json(name, tensor[row, ...]) for name, tensor in outputs.items()}
        for row in range(sizes.pop()[0])
    ]
