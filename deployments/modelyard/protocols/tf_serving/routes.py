"""TF Serving's REST routes, all under `/v1/models/`."""

import re
from typing import Any, NamedTuple

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from modelyard.core.calls import Prediction, VersionChoice
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.gateway.arguments import check_rows
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.tf_serving import examples
from modelyard.protocols.tf_serving.metadata import metadata_json
from modelyard.protocols.tf_serving.predict import predict, signature_name
from modelyard.protocols.tf_serving.status import version_statuses
from modelyard.protocols.wire.body import read_body
from modelyard.protocols.wire.json_tensors import tensor_to_json
from modelyard.protocols.wire.json_text import json_response, parse_json

VERSION_HEADER = "Modelyard-Model-Version"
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
    body = parse_json(await read_body(request, gateway.limits), gateway.limits, lenient=True)
    if not isinstance(body, dict):
        raise InvalidRequest(f"The body should be a JSON object, got {excerpt(body)}")
    if target.ending == ":predict":
        content, version = await predict(gateway, target.model, target.version, body)
    else:
        answer = await _run_examples(gateway, target, body)
        content = {"results": _results(target, answer, len(body["examples"]))}
        version = answer.version
    response = json_response(content)
    response.headers[VERSION_HEADER] = str(version)
    return response


async def _run_examples(gateway: Gateway, target: Target, body: dict[str, Any]) -> Prediction:
    signature, listed = signature_name(body), body.get("examples")
    if not isinstance(listed, list):
        raise InvalidRequest(f"examples: should be a list of objects, got {excerpt(listed)}")
    check_rows("examples", len(listed), gateway.limits)
    serialized = [examples.example_from_json(f"examples.{i}", e) for i, e in enumerate(listed)]
    context = examples.example_from_json("context", body.get("context", {}))
    return await examples.run_examples(
        gateway, target.model, target.version, signature, serialized, context
    )


def _results(target: Target, answer: Prediction, count: int) -> object:
    if target.ending == ":regress":
        return tensor_to_json(examples.regressions(answer, count))
    return [
        [[label, tensor_to_json(np.asarray(score))] for label, score in row]
        for row in examples.classifications(answer, count)
    ]
