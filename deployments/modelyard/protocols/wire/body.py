"""Reading a request's body within the limits."""

from starlette.requests import Request

from modelyard.config.mistakes import Fields, parse_request
from modelyard.config.schema import Limits
from modelyard.core.errors import TooLarge
from modelyard.protocols.wire.json_text import parse_json


async def read_body(request: Request, limits: Limits) -> bytes:
    declared = request.headers.get("content-length", "")
    _check_size(int(declared) if declared.isdecimal() else 0, limits)
    chunks, size = [], 0
    async for chunk in request.stream():
        size += len(chunk)
        _check_size(size, limits)
        chunks.append(chunk)
    return b"".join(chunks)


async def read_fields(request: Request, limits: Limits, schema: type[Fields]) -> Fields:
    return parse_request(schema, parse_json(await read_body(request, limits), limits))


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.max_body_bytes:
        raise TooLarge(
            f"The body is larger than {limits.max_body_bytes:,} bytes. "
            "Send less, or raise limits.max_body_bytes."
        )
