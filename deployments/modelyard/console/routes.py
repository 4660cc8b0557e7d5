"""One route for each file under static/, so that no request ever names a path on disk."""

import hashlib
import json
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from modelyard.runtimes.registry import RUNTIMES, RuntimeEntry

_STATIC = Path(__file__).parent / "static"
_PAGES = {"index.html": "/", "docs.html": "/docs"}
# Not `mimetypes`, whose answers depend on the machine.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}
_HEAD_TASKS = ("rerank", "tag")
_TASKS = (
    *("generate", "score", "chat", "embed", "similarity", "classify", *_HEAD_TASKS),
    *("predict", "invoke", "image", "classify_examples", "regress_examples"),
)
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
    files = (file for file in sorted(_STATIC.rglob("*")) if file.suffix in _MEDIA_TYPES)
    contents = {file.relative_to(_STATIC).as_posix(): file.read_bytes() for file in files}
    types = {name: _type_facts(entry) for name, entry in RUNTIMES.items()}
    contents["types.json"] = json.dumps(types).encode()
    return [_route(name, content) for name, content in contents.items()]


def _type_facts(entry: RuntimeEntry) -> dict[str, object]:
    """What the pages can tell of a model that is not loaded."""
    certain = ["generate", "score"] if entry.kind == "language" else ["predict"]
    possible = [task for task in _TASKS if entry.might(task)]
    return {
        "certain": certain + (["embed"] if entry.usually_embeds else []),
        "possible": [task for task in possible if entry.may_rerank or task not in _HEAD_TASKS],
        "runsCode": entry.runs_code,
        "prompt": entry.example_prompt,
        "answersPrompt": entry.answers_prompt,
    }


def _route(name: str, content: bytes) -> Route:
    media_type = _MEDIA_TYPES[Path(name).suffix]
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
        return Response(content, headers=headers, media_type=media_type)

    return Route(_PAGES.get(name, f"/console/{name}"), respond, name=name)
