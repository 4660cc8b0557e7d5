"""Every protocol's routes, as one ASGI application."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response

from modelyard.console.routes import console_routes
from modelyard.core.errors import excerpt
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.key_gate import HEALTH_PROBES, KeyGate, route_path
from modelyard.protocols.multi_model_server import errors as mms_errors
from modelyard.protocols.multi_model_server import routes as mms
from modelyard.protocols.native import describe, operations, rerank
from modelyard.protocols.native import routes as native
from modelyard.protocols.open_inference import routes as open_inference
from modelyard.protocols.open_inference.service import model_is_ready
from modelyard.protocols.openai import routes as openai
from modelyard.protocols.openai.errors import error_body
from modelyard.protocols.openapi import openapi_document
from modelyard.protocols.tf_serving import routes as tf_serving
from modelyard.protocols.wire.endpoint import endpoint, kind_of_status
from modelyard.protocols.wire.json_text import json_response
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.protocols.wire.timing import refused


def build_http_app(gateway: Gateway, keys: ApiKeys) -> Starlette:
    console = console_routes()
    routes = [
        *openai.ROUTES,
        *native.ROUTES,
        *rerank.ROUTES,
        *describe.ROUTES,
        *operations.ROUTES,
        endpoint("POST", "/v1/models/{rest:path}", tf_serving.post_model, operation="predict"),
        endpoint("GET", "/v1/models/{rest:path}", get_model, operation="describe"),
        *open_inference.ROUTES,
        endpoint("GET", "/openapi.json", get_openapi),
        *console,
        *mms.ROUTES,
    ]
    # Serve and Starlette each try them in turn for every request, and inference is all POSTs.
    routes.sort(key=lambda route: "POST" not in (route.methods or ()))
    gate = Middleware(KeyGate, keys, HEALTH_PROBES | {route.path for route in console})
    app = Starlette(
        routes=routes, middleware=[gate], exception_handlers={HTTPException: _no_such_route}
    )
    app.state.gateway = gateway
    return app


async def get_model(gateway: Gateway, request: Request) -> Response:
    """OpenAI, TF Serving and KServe's v1 all own this route, so it has the fields of each."""
    target = tf_serving.parse_path(request)
    content = await tf_serving.describe_model(gateway, target)
    if target.version is None and not target.ending:
        ready = await model_is_ready(gateway, target.model, None)
        content |= openai.model_card(target.model) | {"name": target.model, "ready": ready}
    return json_response(content)


async def get_openapi(gateway: Gateway, request: Request) -> Response:
    return json_response(openapi_document(gateway.config))


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {excerpt(request.url.path)}"
    path, status = route_path(request.scope), error.status_code
    # An unknown route under /v1 is most likely one of OpenAI's that is not served.
    for_openai = path in openai.PATHS or (status == 404 and f"{path}/".startswith("/v1/"))
    content = error_body(message, status) if for_openai else {"error": message}
    if mms.PATHS.fullmatch(path):
        kind = "ResourceNotFoundException" if status == 404 else "MethodNotAllowedException"
        content = mms_errors.error_body(status, kind, message)
    response = json_response(content, status)
    response.headers.update(error.headers or {})
    # Browsers and crawlers ask for pages that no client of a model does.
    is_browsing = request.method in ("GET", "HEAD", "OPTIONS")
    return response if is_browsing else refused(request.scope, kind_of_status(status), response)
