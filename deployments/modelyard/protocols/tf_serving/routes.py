"""TF Serving's REST routes, all under `/v1/models/`."""

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from modelyard.config.schema import Limits
from modelyard.core.calls import Prediction, VersionChoice
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.gateway.arguments import check_rows
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.tf_serving import examples
from modelyard.protocols.tf_serving.metadata import metadata_json
from modelyard.protocols.tf_serving.predict import (
    PredictBody,
    predictions,
    read_predict,
    run_predict,
    signature_name,
)
from modelyard.protocols.tf_serving.status import version_statuses
from modelyard.protocols.wire.body import read_body
from modelyard.protocols.wire.json_tensors import tensor_to_json
from modelyard.protocols.wire.json_text import json_response, parse_json
from modelyard.protocols.wire.large_answers import OBJECT_NUMBERS, dump_answer, numbers_in
from modelyard.protocols.wire.large_bodies import decode
from modelyard.telemetry.timeline import note_model

VERSION_HEADER = "Modelyard-Model-Version"
# A byte of examples takes about this many times as long to read as a byte of a tensor.
_EXAMPLE_COST = 8
_TARGET = r"(?P<model>[^/:]+)(?:/versions/(?P<number>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"


class Target(NamedTuple):
    model: str
    version: VersionChoice
    ending: str


def parse_path(request: Request) -> Target:
    endings = ":predict|:classify|:regress" if request.method == "POST" else "/metadata|"
    match = re.fullmatch(f"{_TARGET}(?P<ending>{endings})", request.path_params["rest"])
    if match is None:
        raise InvalidRequest(f"Malformed request: {request.method} {excerpt(request.url.path)}")
    note_model(match["model"])
    version = int(match["number"]) if match["number"] else match["label"]
    return Target(match["model"], version, match["ending"])


async def describe_model(gateway: Gateway, target: Target) -> dict[str, object]:
    """The metadata or the status."""
    if target.ending:
        return metadata_json(target.model, await gateway.describe(target.model, target.version))
    statuses = await version_statuses(gateway, target.model, target.version)
    return {"model_version_status": [status.to_json() for status in statuses]}


async def post_model(gateway: Gateway, request: Request) -> Response:
    target = parse_path(request)
    gateway.route(target.model)
    body = await read_body(request, gateway.limits)
    run = _predict if target.ending == ":predict" else _run_examples
    content, version = await run(gateway, target, body)
    response = json_response(content)
    response.headers[VERSION_HEADER] = str(version)
    return response


async def _predict(gateway: Gateway, target: Target, body: bytes) -> tuple[bytes, int]:
    read = await decode(len(body), _read_predict, body, gateway.limits)
    answer = await run_predict(gateway, target.model, target.version, read)
    # By row, each of several outputs is cut into an array for every row.
    cut = answer.outputs.values() if read.by_row and len(answer.outputs) > 1 else ()
    arrays = sum(tensor.shape[0] for tensor in cut if tensor.shape)
    numbers = numbers_in(answer.outputs.values()) + arrays * OBJECT_NUMBERS
    return await dump_answer(numbers, partial(predictions, answer, read.by_row)), answer.version


async def _run_examples(gateway: Gateway, target: Target, body: bytes) -> tuple[bytes, int]:
    size = len(body) * _EXAMPLE_COST
    signature, listed, context = await decode(size, _read_examples, body, gateway.limits)
    answer = await examples.run_examples(
        gateway, target.model, target.version, signature, listed, context
    )
    numbers = numbers_in(answer.outputs.values()) * OBJECT_NUMBERS
    content = await dump_answer(numbers, lambda: {"results": _results(target, answer, len(listed))})
    return content, answer.version


def _read_predict(body: bytes, limits: Limits) -> PredictBody:
    return read_predict(_parse_object(body, limits), limits)


def _read_examples(body: bytes, limits: Limits) -> tuple[str | None, list[bytes], bytes]:
    """The signature's name, the examples and their context."""
    fields = _parse_object(body, limits)
    signature, listed = signature_name(fields), fields.get("examples")
    if not isinstance(listed, list):
        raise InvalidRequest(f"examples: should be a list of objects, got {excerpt(listed)}")
    check_rows("examples", len(listed), limits)
    serialized = [examples.example_from_json(f"examples.{i}", e) for i, e in enumerate(listed)]
    return signature, serialized, examples.example_from_json("context", fields.get("context", {}))


def _parse_object(body: bytes, limits: Limits) -> dict[str, Any]:
    fields = parse_json(body, limits, lenient=True)
    if not isinstance(fields, dict):
        raise InvalidRequest(f"The body should be a JSON object, got {excerpt(fields)}")
    return fields


def _results(target: Target, answer: Prediction, count: int) -> object:
    if target.ending == ":regress":
        return tensor_to_json(examples.regressions(answer, count))
    return [
        [[label, tensor_to_json(np.asarray(score))] for label, score in row]
        for row in examples.classifications(answer, count)
    ]
