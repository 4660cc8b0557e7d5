"""Checks the API key before a request is routed, so that no route can forget to."""

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from modelyard.core.errors import Unauthorized, error_kind
from modelyard.gateway.gateway import caller
from modelyard.protocols.multi_model_server import routes as mms
from modelyard.protocols.multi_model_server.errors import mms_error
from modelyard.protocols.openai import routes as openai
from modelyard.protocols.openai.errors import openai_error
from modelyard.protocols.wire.endpoint import error_response, plain_error
from modelyard.protocols.wire.endpoint import route_path as route_path
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.protocols.wire.timing import refused

HEALTH_PROBES = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready", "/ping"})


class KeyGate:
    def __init__(self, app: ASGIApp, keys: ApiKeys, open_paths: frozenset[str]) -> None:
        self._app, self._keys, self._open_paths = app, keys, open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if self._keys.required and scope["type"] != "lifespan":
            path = route_path(scope)
            if path not in self._open_paths:
                app = key_refusal(self._keys, scope, path) or app
        await app(scope, receive, send)


def key_refusal(keys: ApiKeys, scope: Scope, path: str) -> Response | None:
    try:
        if keys.required:
            caller.set(keys.check(Headers(scope=scope)))
    except Unauthorized as error:
        otherwise = mms_error if mms.PATHS.fullmatch(path) else plain_error
        response = error_response(error, openai_error if path in openai.PATHS else otherwise)
        response.headers["WWW-Authenticate"] = "Bearer"
        return refused(scope, error_kind(error), response)
    return None
