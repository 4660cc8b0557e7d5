"""Passes a request to an archive's own handler as it came, and the handler's answer back."""

import re
from collections.abc import Sequence

from starlette.responses import Response

from modelyard.core.calls import PredictCall, Prediction
from modelyard.core.errors import InferenceFailed, excerpt
from modelyard.core.signatures import HANDLER_SIGNATURE
from modelyard.core.tensors import pack_all, string_tensor, unpack_all
from modelyard.protocols.multi_model_server.parts import Part

_CREDENTIALS = {b"authorization", b"proxy-authorization", b"x-api-key"}
# These describe the bytes on one connection, which the handler neither reads nor writes.
_FRAMING = {b"content-length", b"transfer-encoding", b"connection"}
_WITHHELD = _CREDENTIALS | {b"content-encoding"}
_HEADER_NAME = re.compile(rb"[-!#$%&'*+.^_`|~0-9a-z]+")
_HEADER_VALUE = re.compile(rb"[^\x00-\x08\x0a-\x1f\x7f]*")
_WITHOUT_BODY = (204, 304)


def handler_call(parts: Sequence[Part], headers: Sequence[tuple[bytes, bytes]]) -> PredictCall:
    passed = (text for header in headers if header[0] not in _WITHHELD for text in header)
    inputs = {
        "parts": string_tensor(field for part in parts for field in part).reshape(-1, 3),
        "headers": string_tensor(passed).reshape(-1, 2),
    }
    return PredictCall(
        pack_all({name: rows[None] for name, rows in inputs.items()}), HANDLER_SIGNATURE
    )


def handler_response(answer: Prediction) -> Response:
    outputs = unpack_all(answer.outputs)
    status = outputs["status"].item()
    response = Response(None if status in _WITHOUT_BODY else outputs["body"].item(), status)
    for name, value in outputs["headers"][0]:
        if not (_HEADER_NAME.fullmatch(name.lower()) and _HEADER_VALUE.fullmatch(value)):
            raise InferenceFailed(
                f"The handler set the header {excerpt(name)}, which is not valid."
            )
        if name.lower() not in _FRAMING:
            response.raw_headers.append((name.lower(), value.strip()))
    return response
