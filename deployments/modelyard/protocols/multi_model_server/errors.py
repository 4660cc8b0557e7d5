"""Errors with multi-model-server's fields, and the names of its Java exceptions."""

from starlette.responses import Response

from modelyard.core import errors
from modelyard.core.errors import ModelyardError
from modelyard.protocols.wire.endpoint import error_response, http_status

_TYPES: dict[type[ModelyardError], str] = {
    errors.InvalidRequest: "BadRequestException",
    errors.Unauthorized: "UnauthorizedException",
    errors.NotFound: "ModelNotFoundException",
    errors.TooLarge: "RequestTooLargeException",
    errors.Overloaded: "ServiceUnavailableException",
    errors.ModelUnavailable: "ServiceUnavailableException",
    errors.DeadlineExceeded: "RequestTimeoutException",
}


def error_body(status: int, kind: str, message: str) -> dict[str, object]:
    return {"code": status, "type": kind, "message": message}


def mms_error(error: ModelyardError) -> object:
    kind = next((name for cls, name in _TYPES.items() if isinstance(error, cls)), None)
    return error_body(_status(error), kind or "InternalServerException", str(error))


def mms_error_response(error: ModelyardError) -> Response:
    response = error_response(error, mms_error)
    response.status_code = _status(error)
    return response


def _status(error: ModelyardError) -> int:
    """Its clients know a full queue and a failed prediction by 503."""
    is_503 = isinstance(error, errors.Overloaded | errors.InferenceFailed)
    return 503 if is_503 else http_status(error)
