"""Takes small requests on hot routes from the ingress's HTTP server straight to their endpoints.

Serve's own way makes two tasks and a queue for each request, which costs more than a small model.
Serve finds `middlewares` through a variable in the ingress's environment.
"""

import asyncio
import random
import time
from functools import cached_property

from ray import serve
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelyard.protocols.hot_routes import HotRoute, HotRoutes
from modelyard.ray_internals import DirectIngress

# Watching for a client to leave takes a task, so only requests that last this long are watched.
WATCH_AFTER_SECONDS = 0.25

_REQUEST_ID = b"x-request-id"
# With these a client asks Serve itself for something.
_SERVES_HEADERS = frozenset({b"x-request-timeout-seconds", b"x-request-disconnect-disabled"})
_CLIENT_CLOSED_REQUEST = 499
_UUID_FIXED_BITS, _UUID_VERSION_4 = 0xF000_C000 << 48, 0x4000_8000 << 48


def middlewares() -> list[Middleware]:
    return [Middleware(ShortPath)]


class _OpenRequest:
    def __init__(self, receive: Receive) -> None:
        self.started = time.monotonic()
        self.client_left = False
        self._receive = receive
        self._task = asyncio.current_task()
        self._has_body = False
        self._watcher: asyncio.Task[None] | None = None

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_body = not message.get("more_body")
        return message

    def watch(self) -> None:
        """Until it has its body, the endpoint itself hears of the client's leaving."""
        if self._has_body and self._watcher is None:
            self._watcher = asyncio.create_task(self._cancel_when_client_leaves())

    def close(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()

    async def _cancel_when_client_leaves(self) -> None:
        await self._receive()  # After the body, nothing else can come.
        if self._task is not None:
            self.client_left = True
            self._task.cancel()


class ShortPath:
    def __init__(self, app: ASGIApp) -> None:
        self._serves_way = app
        self._replica = DirectIngress(app)
        self._open: set[_OpenRequest] = set()
        self._sweeper = asyncio.create_task(self._keep_watching_slow_requests())

    @cached_property
    def _routes(self) -> HotRoutes:
        """Serve makes its middleware before it says whose it is."""
        return serve.get_replica_context().servable_object.hot_routes  # type: ignore[attr-defined, no-any-return]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and (prefix := self._replica.bypassable_prefix):
            mount, path = scope["root_path"] + prefix.rstrip("/"), scope["path"]
            if path.startswith(mount) and (route := self._routes.find(path[len(mount) :])):
                headers = dict(reversed(scope["headers"]))
                if _SERVES_HEADERS.isdisjoint(headers):
                    scope["root_path"] = mount
                    if not (request_id := headers.get(_REQUEST_ID)):
                        scope["headers"].append((_REQUEST_ID, request_id := _new_request_id()))
                    return await self._answer(route, request_id, scope, receive, send)
        return await self._serves_way(scope, receive, send)

    async def _answer(
        self, route: HotRoute, request_id: bytes, scope: Scope, receive: Receive, send: Send
    ) -> None:
        request, status = _OpenRequest(receive), _CLIENT_CLOSED_REQUEST
        pattern = scope["root_path"] + route.pattern
        self._replica.begin(pattern, request_id.decode("latin-1"))
        self._open.add(request)
        try:
            try:
                response = await self._routes.answer(route, scope, request.receive)
            finally:
                self._open.discard(request)
                request.close()
            status = response.status_code
            response.raw_headers.append((_REQUEST_ID, request_id))
            await response(scope, receive, send)
        except asyncio.CancelledError:
            if not request.client_left:
                raise
        finally:
            self._replica.end(pattern, status, time.monotonic() - request.started)

    async def _keep_watching_slow_requests(self) -> None:
        while True:
            await asyncio.sleep(WATCH_AFTER_SECONDS)
            cutoff = time.monotonic() - WATCH_AFTER_SECONDS
            for request in self._open:
                if request.started < cutoff:
                    request.watch()


def _new_request_id() -> bytes:
    """A version 4 UUID, as Serve's are, in a quarter of the time that `uuid` takes."""
    digits = b"%032x" % (random.getrandbits(128) & ~_UUID_FIXED_BITS | _UUID_VERSION_4)
    return b"-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
