"""JSON in and out. orjson does the work, unless NaN or Infinity is involved."""

import json
import re
from typing import Any

import numpy as np
import orjson
from starlette.responses import Response

from modelyard.config.schema import Limits
from modelyard.core.errors import InvalidRequest, TooLarge

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEP = np.zeros(256, np.int8)
_DEPTH_STEP[list(b"[{")], _DEPTH_STEP[list(b"]}")] = 1, -1
_SCAN_BYTES = 2**20


def parse_json(text: bytes, limits: Limits, *, lenient: bool = False) -> Any:
    """`lenient` reads as TF Serving does: NaN and Infinity, and anything after the end."""
    text = text.removeprefix(b"\xef\xbb\xbf")
    if not text or text.isspace():
        raise InvalidRequest("JSON Parse error: The document is empty")
    _check_depth(text, limits.max_json_depth)
    try:
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            if not lenient:
                raise
        return json.JSONDecoder().raw_decode(text.decode().lstrip())[0]
    except ValueError as error:
        raise InvalidRequest(f"JSON Parse error: {error}") from None


def dump_json(content: object) -> bytes:
    """Takes contiguous NumPy arrays, and writes each float with the fewest digits that keep it."""
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def json_response(content: object, status: int = 200) -> Response:
    return Response(dump_json(content), status, media_type="application/json")


def _check_depth(text: bytes, limit: int) -> None:
    """Before parsing, so that a deep document costs no stack and no memory."""
    if text.count(b"[") + text.count(b"{") <= limit:
        return
    structure = np.frombuffer(_ESCAPE.sub(b"", text).translate(None, _NOT_STRUCTURE), np.uint8)
    depth = quotes = 0
    for start in range(0, len(structure), _SCAN_BYTES):
        block = structure[start : start + _SCAN_BYTES]
        quotes_before = quotes + np.cumsum(block == ord('"'))
        depths = depth + np.cumsum(np.where(quotes_before % 2, 0, _DEPTH_STEP[block]))
        if depths.max() > limit:
            raise TooLarge(
                f"The JSON is nested deeper than {limit} levels. "
                "Flatten it, or raise limits.max_json_depth."
            )
        depth, quotes = depths[-1], quotes_before[-1]
