"""The routes that small models are called on, found and answered without Starlette's layers."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, NamedTuple

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope

from modelyard.protocols.key_gate import key_refusal
from modelyard.protocols.wire.keys import ApiKeys

# None of these streams its answer.
_HOT_PATHS = re.compile(
    r"/v1/(embeddings|classify|similarity|rerank|tag|score|models/.+)|/v2/(rerank|models/.+/infer)"
    r"|/predictions/.+|/invocations"
)
_REMEMBERED_PATHS = 1024


class HotRoute(NamedTuple):
    path: str
    pattern: str
    parameters: dict[str, Any]
    respond: Callable[[Request], Awaitable[Response]]


class HotRoutes:
    """They run the application's own endpoints, so limits, errors and metrics are the same."""

    def __init__(self, app: Starlette, keys: ApiKeys) -> None:
        self._app, self._keys = app, keys
        self.find = lru_cache(_REMEMBERED_PATHS)(self._find)

    async def answer(self, route: HotRoute, scope: Scope, receive: Receive) -> Response:
        scope["app"], scope["path_params"] = self._app, route.parameters
        if refusal := key_refusal(self._keys, scope, route.path):
            return refusal
        return await route.respond(Request(scope, receive))

    def _find(self, path: str) -> HotRoute | None:
        """For a POST to `path`, which is without the application's prefix."""
        for route in self._app.routes if _HOT_PATHS.fullmatch(path) else ():
            match, found = route.matches({"type": "http", "method": "POST", "path": path})
            if match is Match.FULL and isinstance(route, Route):
                return HotRoute(path, route.path, found["path_params"], route.endpoint)
        return None
