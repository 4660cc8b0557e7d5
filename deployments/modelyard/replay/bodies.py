"""Requests whose answer is just a body, in whatever form the model's handler chose."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

from modelyard.client.connection import Post
from modelyard.client.exchanges import Exchange
from modelyard.core.calls import BODY
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.images import PNG_START, is_image
from modelyard.core.signatures import HANDLER_SIGNATURE
from modelyard.offline.inputs import Record
from modelyard.offline.records import field_of
from modelyard.protocols.multi_model_server.parts import NPY_START
from modelyard.protocols.wire.json_tensors import as_bytes, is_b64, with_json_tensors
from modelyard.protocols.wire.json_text import dump_json
from modelyard.replay.requests import RequestOptions, option_of, tensors_in

JSON, TEXT, BINARY = "application/json", "text/plain; charset=utf-8", "application/octet-stream"
_FORM = "multipart/form-data; boundary=modelyard-6f1c0b7e52d94a38"


class Body(NamedTuple):
    status: int
    content: bytes


def read_body(response: httpx.Response) -> Body:
    return Body(response.status_code, response.content)


def invocation(path: str, record: Record, options: RequestOptions) -> Exchange[Body]:
    """For `/predictions` and its like. Every server is sent the same bytes."""
    content, content_type = _content(record, options)
    # SageMaker's handlers have no default of their own for Accept.
    headers = {"Content-Type": options.content_type or content_type, "Accept": JSON}
    return Exchange(Post(path, content, headers), read_body)


def json_text(value: object) -> bytes:
    """Not with orjson, which would send NaN as null."""
    try:
        return json.dumps(with_json_tensors(value), ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError):
        raise InvalidRequest(f"{excerpt(value)} cannot be sent as JSON") from None


def _content(record: Record, options: RequestOptions) -> tuple[bytes, str]:
    fields = {key: field_of(record, key) for key in options.inputs_key}
    value = next(iter(fields.values())) if len(fields) == 1 else fields
    match value:
        case {"parts": list(parts)} if option_of(record, options, "signature") == HANDLER_SIGNATURE:
            return _as_captured(parts)
        case {"bytes": bytes(file)} | bytes(file) | [bytes(file)]:
            return file, type_of(file)
    if is_b64(value):
        return (file := as_bytes(options.inputs_key[0], value)), type_of(file)
    if options.rows_of and not options.content_type:
        rows = with_json_tensors(tensors_in(record, options, options.rows_of))
        assert isinstance(rows, dict)
        return dump_json(rows if len(rows) > 1 else rows.popitem()[1]), JSON
    if isinstance(value, str):
        return value.encode(), type_of(value.encode())
    return json_text(value), JSON


def type_of(content: bytes) -> str:
    """A handler is given JSON parsed and text decoded, and anything else as bytes."""
    if content.startswith(NPY_START):
        return "application/x-npy"
    if is_image(content):
        return "image/png" if content.startswith(PNG_START) else "image/jpeg"
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(content), list | dict):
            return JSON
    with suppress(UnicodeError):
        content.decode()
        return TEXT
    return BINARY


def _as_captured(parts: list[Any]) -> tuple[bytes, str]:
    """A handler's request is captured as the name, type and content of each part."""
    if not parts or not all(isinstance(part, list) and len(part) == 3 for part in parts):
        raise InvalidRequest(f"parts: should be names, types and contents, got {excerpt(parts)}")
    files = [
        (str(name), (None, as_bytes("parts", data), str(kind) or None))
        for name, kind, data in parts
    ]
    name, (_, data, kind) = files[0]
    if len(files) == 1 and name == BODY:
        return data, kind or BINARY
    return httpx.Request("POST", "/", files=files, headers={"Content-Type": _FORM}).read(), _FORM
