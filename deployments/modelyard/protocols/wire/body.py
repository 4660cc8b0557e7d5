"""Reading a request's body within the limits."""

import asyncio
import zlib

from starlette.requests import ClientDisconnect, Request

from modelyard.config.mistakes import Fields, parse_request
from modelyard.config.schema import Limits
from modelyard.core.errors import DeadlineExceeded, InvalidRequest, TooLarge, excerpt
from modelyard.protocols.wire.json_text import check_value_count, parse_json
from modelyard.protocols.wire.large_bodies import decode
from modelyard.telemetry.timeline import note_model

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_LONGEST_NAME = 1000


async def read_body(request: Request, limits: Limits) -> bytes:
    # Starlette's own headers and stream cost more than all else that a small body needs.
    headers = dict(reversed(request.scope["headers"]))
    declared = headers.get(b"content-length", b"")
    check_body_size(int(declared) if declared.isdigit() else 0, limits)
    chunks, size, more = [], 0, True
    try:
        async with asyncio.timeout(limits.deadline_seconds):
            while more:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(message.get("body", b""))
                size, more = size + len(chunks[-1]), message.get("more_body", False)
                check_body_size(size, limits)
    except TimeoutError:
        raise DeadlineExceeded("The body did not arrive within limits.deadline_seconds.") from None
    encoding = headers.get(b"content-encoding", b"identity").decode("latin-1").lower()
    body = b"".join(chunks)
    if encoding == "identity":
        return body
    return await asyncio.to_thread(_decompress, body, encoding, limits)


async def read_fields(request: Request, limits: Limits, schema: type[Fields]) -> Fields:
    body = await read_body(request, limits)
    try:
        fields = await decode(len(body), _parse_fields, body, limits, schema)
    except InvalidRequest as error:
        if error.model and "model" in schema.model_fields:
            note_model(error.model)
        raise
    if model := vars(fields).get("model"):
        note_model(model)
    return fields


def _parse_fields(body: bytes, limits: Limits, schema: type[Fields]) -> Fields:
    check_value_count(body, limits.max_json_values)
    value = parse_json(body, limits)
    try:
        return parse_request(schema, value)
    except InvalidRequest as error:
        # On the error, since this may run in another process.
        if isinstance(value, dict) and isinstance(model := value.get("model"), str):
            error.model = model[:_LONGEST_NAME]
        raise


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
