"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from modelyard.core.errors import error_kind
from modelyard.protocols.wire.endpoint import ErrorFormat, for_client
from modelyard.protocols.wire.json_text import dump_json
from modelyard.telemetry.timeline import current


def event(content: object) -> bytes:
    return b"data: " + dump_json(content) + b"\n\n"


async def event_stream(events: AsyncGenerator[bytes], error_format: ErrorFormat) -> Response:
    """Waits for the first event, so that a refusal still gets its own status."""
    return _EventStream(await anext(events), events, error_format)


class _EventStream(StreamingResponse):
    def __init__(self, first: bytes, rest: AsyncGenerator[bytes], error_format: ErrorFormat):
        async def body() -> AsyncIterator[bytes]:
            yield first
            try:
                async for more in rest:
                    yield more
            except Exception as error:
                if self._timeline:
                    self._timeline.error = error_kind(error)
                yield event(error_format(for_client(error)))

        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(body(), headers=headers, media_type="text/event-stream")
        self._rest, self._timeline = rest, current.get()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette leaves an abandoned body to the garbage collector, and its slot with it.
        # A client that stops reading would hold its queue place, were it not for the timeout.
        gateway = scope["app"].state.gateway
        deadline_seconds = gateway.limits.deadline_seconds
        try:
            with suppress(TimeoutError):
                async with aclosing(self._rest), asyncio.timeout(deadline_seconds + 1):
                    await super().__call__(scope, receive, send)
        finally:
            if self._timeline:
                gateway.outcomes.end(self._timeline)
