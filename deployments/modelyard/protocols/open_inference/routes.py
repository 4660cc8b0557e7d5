"""The routes under `/v2`."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from modelyard.core.calls import VersionChoice
from modelyard.core.versions import version_choice
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.open_inference import service
from modelyard.protocols.open_inference.generate import generate, generate_stream
from modelyard.protocols.open_inference.infer_http import infer
from modelyard.protocols.wire.endpoint import endpoint
from modelyard.protocols.wire.json_text import json_response

ModelHandler = Callable[[Gateway, Request, str, VersionChoice], Awaitable[Response]]


async def server_metadata(gateway: Gateway, request: Request) -> Response:
    return json_response(service.SERVER_METADATA)


async def server_live(gateway: Gateway, request: Request) -> Response:
    return json_response({"live": True})


async def server_ready(gateway: Gateway, request: Request) -> Response:
    ready = await gateway.is_ready()
    return json_response({"live": True, "ready": ready}, 200 if ready else 503)


async def model_ready(
    gateway: Gateway, request: Request, model: str, version: VersionChoice
) -> Response:
    ready = await service.model_is_ready(gateway, model, version)
    return json_response({"name": model, "ready": ready}, 200 if ready else 503)


async def model_metadata(
    gateway: Gateway, request: Request, model: str, version: VersionChoice
) -> Response:
    return json_response(await service.model_metadata(gateway, model, version))


def _model_routes(
    method: str, ending: str, handler: ModelHandler, operation: str | None = None
) -> list[Route]:
    async def for_model(gateway: Gateway, request: Request) -> Response:
        model = gateway.route(request.path_params["model"]).name
        version = version_choice(request.path_params.get("version", ""))
        return await handler(gateway, request, model, version)

    bases = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")
    return [endpoint(method, base + ending, for_model, operation=operation) for base in bases]


ROUTES = [
    endpoint("GET", "/v2", server_metadata),
    endpoint("GET", "/v2/health/live", server_live),
    endpoint("GET", "/v2/health/ready", server_ready),
    *_model_routes("POST", "/infer", infer, "predict"),
    *_model_routes("POST", "/generate", generate, "generate"),
    *_model_routes("POST", "/generate_stream", generate_stream, "generate"),
    *_model_routes("GET", "/ready", model_ready),
    *_model_routes("GET", "", model_metadata, "describe"),
]
