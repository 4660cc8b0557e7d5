"""`/predictions`, `/invocations` and `/ping`, and the other paths that mean the same."""

import re
from itertools import islice

from starlette.requests import Request
from starlette.responses import Response

from modelyard.core.errors import InvalidRequest, ModelyardError, NotFound, error_kind
from modelyard.core.images import is_image
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.multi_model_server.answers import respond
from modelyard.protocols.multi_model_server.errors import mms_error, mms_error_response
from modelyard.protocols.multi_model_server.handler_calls import handler_call, handler_response
from modelyard.protocols.multi_model_server.parts import is_form, read_parts, url_encoded_parts
from modelyard.protocols.multi_model_server.tensors import read_invocation
from modelyard.protocols.wire.body import read_body
from modelyard.protocols.wire.endpoint import endpoint, kind_of_status, route_path
from modelyard.protocols.wire.json_text import json_response
from modelyard.protocols.wire.large_bodies import decode
from modelyard.telemetry.timeline import note_error, note_model

PATHS = re.compile(
    r"/(ping|(predictions|invocations|models|endpoints)(/.*)?|(?!v\d/)[^/]+/predict)"
)

_TARGET_MODEL = "X-Amzn-SageMaker-Target-Model"
_MOST_NAMES_SHOWN = 50


async def ping(gateway: Gateway, request: Request) -> Response:
    """200 whatever the models' state, as there. It needs no key, so it names none of them."""
    if gateway.stopping:
        return json_response({"status": "Unhealthy"}, 503)
    if not await gateway.unready_models():
        return json_response({"status": "Healthy"})
    some_answer = any(one.state == "ready" for one in (await gateway.status_for_probe()).values())
    return json_response({"status": "Partial Healthy" if some_answer else "Unhealthy"})


async def invoke(gateway: Gateway, request: Request) -> Response:
    try:
        return await _invoke(gateway, request)
    except ModelyardError as error:
        note_error(error_kind(error))
        return mms_error_response(error)


async def _invoke(gateway: Gateway, request: Request) -> Response:
    body = await read_body(request, gateway.limits)
    note_model(model := _chosen_model(gateway, request))
    try:
        has_handler = gateway.named(model)[0].config.handler
    except NotFound as error:
        raise NotFound(f"Model not found: {model[:100]}. {error}") from None
    content_type = request.headers.get("content-type", "")
    if not has_handler:
        # An image is only passed on here, however large it is.
        size = 0 if is_image(body) else len(body)
        call = await decode(size, read_invocation, content_type, body, gateway.limits)
        return await respond(await gateway.predict(model, call), request.headers.get("accept", ""))
    size = len(body) if is_form(content_type, body) else 0
    parts = await decode(size, read_parts, content_type, body)
    if not route_path(request.scope).startswith("/predictions/"):  # There it drops the query.
        parts = [*url_encoded_parts(request.scope["query_string"]), *parts]
    answer = await gateway.predict(model, handler_call(parts, request.scope["headers"]))
    response = handler_response(answer)
    if response.status_code >= 400:
        note_error(kind_of_status(response.status_code))
    return response


def _chosen_model(gateway: Gateway, request: Request) -> str:
    models = gateway.config.models
    # A multi-model endpoint's client names an archive.
    if (target := request.headers.get(_TARGET_MODEL)) and target not in models:
        target = target.removesuffix(".tar.gz")
    named = target or request.path_params.get("model") or request.query_params.get("model_name")
    if not named and len(models) != 1:
        known = ", ".join(islice(models, _MOST_NAMES_SHOWN)) or "none"
        known += ", and more" if len(models) > _MOST_NAMES_SHOWN else ""
        raise InvalidRequest(f"Parameter model_name is required. The models are: {known}.")
    return str(named or next(iter(models)))


ROUTES = [
    *(endpoint(method, "/ping", ping, mms_error) for method in ("GET", "POST")),
    *(
        endpoint(method, path, invoke, mms_error, "predict")
        # `curl -T` sends a PUT, and adds its file's name to a URL that ends with a slash.
        # A GET gives a handler its query.
        for method in ("POST", "PUT", "GET")
        for path in (
            "/predictions/{model}",
            "/predictions/{model}/{file:path}",
            "/invocations",
            "/models/{model}/invoke",
            "/endpoints/{model}/invocations",
            "/{model}/predict",
        )
    ),
]
