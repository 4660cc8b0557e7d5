"""What a browser sees before the ingress runs: Serve's 404, as a page that loads itself again."""

from ray import serve
from ray.serve.exceptions import RayServeException
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

VARIABLE = "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"
CALLBACK = f"{__name__}.middleware"

# It goes into HAProxy's config too, so it has no quote, `$`, `#` or backslash.
_PAGE = (
    "<!doctype html><html lang=en><meta charset=utf-8><meta http-equiv=refresh content=1>"
    "<meta name=viewport content=width=device-width><meta name=color-scheme content='light dark'>"
    "<title>Modelyard</title>"
    "<body style='font:16px/1.5 system-ui;max-width:28rem;margin:20vh auto;padding:0 1rem'>"
    "<h1 style=font-size:1.3rem>Nothing is served here yet</h1>"
    "<p>If Modelyard is starting, its console appears in a moment. This page keeps trying."
)
HAPROXY_RULE = (
    f'http-request return status 404 content-type text/html string "{_PAGE}" '
    "if METH_GET { req.fhdr(accept) -m beg text/html }"
)


def middleware() -> list[Middleware]:
    """For Serve's Python proxy. Serve also offers it to an ingress, which has no use for it."""
    try:
        serve.get_replica_context()
    except RayServeException:
        return [Middleware(WaitingPage)]
    return []


class WaitingPage:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_get = scope.get("method") == "GET"
        if not (is_get and Headers(scope=scope).get("accept", "").startswith("text/html")):
            await self._app(scope, receive, send)
            return
        is_replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal is_replaced
            if message.get("status") == 404:
                # The ingress's own are JSON.
                is_replaced = any(v.startswith(b"text/plain") for _, v in message["headers"])
            if not is_replaced:
                await send(message)

        await self._app(scope, receive, send_or_replace)
        if is_replaced:
            await HTMLResponse(_PAGE, 404)(scope, receive, send)
