"""Reading a request's body within the limits."""

import asyncio
import zlib

from starlette.requests import Request

from modelyard.config.mistakes import Fields, parse_request
from modelyard.config.schema import Limits
from modelyard.core.errors import DeadlineExceeded, InvalidRequest, TooLarge, excerpt
from modelyard.protocols.wire.json_text import parse_json

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


async def read_body(request: Request, limits: Limits) -> bytes:
    declared = request.headers.get("content-length", "")
    check_body_size(int(declared) if declared.isdecimal() else 0, limits)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(limits.deadline_seconds):
            async for chunk in request.stream():
                size += len(chunk)
                check_body_size(size, limits)
                chunks.append(chunk)
    except TimeoutError:
        raise DeadlineExceeded("The body did not arrive within limits.deadline_seconds.") from None
    encoding = request.headers.get("content-encoding", "identity").lower()
    body = b"".join(chunks)
    return body if encoding == "identity" else _decompress(body, encoding, limits)


async def read_fields(request: Request, limits: Limits, schema: type[Fields]) -> Fields:
    return parse_request(schema, parse_json(await read_body(request, limits), limits))


def check_body_size(size: int, limits: Limits) -> None:
    if size > limits.max_body_bytes:
        raise TooLarge(
            f"The body is larger than {limits.max_body_bytes:,} bytes. "
            "Send less, or raise limits.max_body_bytes."
        )


def _decompress(body: bytes, encoding: str, limits: Limits) -> bytes:
    if encoding not in ("gzip", "deflate"):
        raise InvalidRequest(
            f"Content-Encoding: should be gzip or deflate, got {excerpt(encoding)}"
        )
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        plain = decompressor.decompress(body, limits.max_body_bytes + 1)
    except zlib.error:
        plain = b""
    check_body_size(len(plain), limits)
    if not decompressor.eof or decompressor.unused_data:
        raise InvalidRequest(f"The body is not one whole {encoding} stream.")
    return plain
