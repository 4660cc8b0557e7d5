"""TF Serving's REST routes, all under `/v1/models/`."""

import re

from starlette.requests import Request
from starlette.responses import Response

from modelyard.core.calls import VersionChoice
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.tf_serving.predict import predict
from modelyard.protocols.wire.body import read_body
from modelyard.protocols.wire.json_text import json_response, parse_json

VERSION_HEADER = "Modelyard-Model-Version"
_TARGET = r"(?P<model>[^/:]+)(?:/versions/(?P<number>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_METHODS = {"predict": predict}


def parse_path(request: Request, ending: str) -> tuple[str, VersionChoice, str | None]:
    """The model, the version, and the path's `ending` group."""
    match = re.fullmatch(_TARGET + ending, request.path_params["rest"])
    if match is None:
        raise InvalidRequest(f"Malformed request: {request.method} {excerpt(request.url.path)}")
    version = int(match["number"]) if match["number"] else match["label"]
    return match["model"], version, match["ending"]


async def post_model(gateway: Gateway, request: Request) -> Response:
    model, version, method = parse_path(request, f":(?P<ending>{'|'.join(_METHODS)})")
    gateway.route(model)
    body = parse_json(await read_body(request, gateway.limits), gateway.limits, lenient=True)
    if not isinstance(body, dict):
        raise InvalidRequest(f"The body should be a JSON object, got {excerpt(body)}")
    content, served = await _METHODS[str(method)](gateway, model, version, body)
    response = json_response(content)
    response.headers[VERSION_HEADER] = str(served)
    return response
