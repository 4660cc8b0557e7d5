"""One route for each file under static/, so that no request ever names a path on disk."""

import hashlib
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_STATIC = Path(__file__).parent / "static"
_PAGES = {"index.html": "/", "docs.html": "/docs"}
# Not `mimetypes`, whose answers depend on the machine.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to make markup of any string.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)


def console_routes() -> list[Route]:
    return [_route(file) for file in sorted(_STATIC.rglob("*")) if file.suffix in _MEDIA_TYPES]


def _route(file: Path) -> Route:
    name, content = file.relative_to(_STATIC).as_posix(), file.read_bytes()
    headers = {
        "Content-Security-Policy": "; ".join(_POLICY),
        "X-Content-Type-Options": "nosniff",
        # Checked at every load, so that an upgrade never mixes old and new modules.
        "Cache-Control": "no-cache",
        "ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"',
    }

    async def respond(request: Request) -> Response:
        if headers["ETag"] in request.headers.get("If-None-Match", ""):
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=_MEDIA_TYPES[file.suffix])

    return Route(_PAGES.get(name, f"/console/{name}"), respond, name=name)
