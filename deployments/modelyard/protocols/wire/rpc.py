"""A unary gRPC method, and the status of each kind of error."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError
from grpc import StatusCode

from modelyard.core import errors
from modelyard.core.errors import InvalidRequest, ModelyardError
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.wire.body import check_body_size
from modelyard.telemetry.timeline import note_model

_CODES: dict[type[ModelyardError], StatusCode] = {
    errors.InvalidRequest: StatusCode.INVALID_ARGUMENT,
    errors.Unauthorized: StatusCode.UNAUTHENTICATED,
    errors.NotFound: StatusCode.NOT_FOUND,
    errors.TooLarge: StatusCode.RESOURCE_EXHAUSTED,
    errors.Overloaded: StatusCode.RESOURCE_EXHAUSTED,
    errors.Unsupported: StatusCode.UNIMPLEMENTED,
    errors.ModelUnavailable: StatusCode.UNAVAILABLE,
    errors.DeadlineExceeded: StatusCode.DEADLINE_EXCEEDED,
}


def grpc_code(error: ModelyardError) -> StatusCode:
    codes = (code for kind, code in _CODES.items() if isinstance(error, kind))
    return next(codes, StatusCode.INTERNAL)


@dataclass(frozen=True)
class Rpc:
    service: str
    name: str
    request_type: Any
    handler: Callable[[Gateway, Any], Awaitable[Any]]
    operation: str | None = None
    """With one, its requests are timed, traced and counted. A probe's are not."""

    async def answer(self, gateway: Gateway, message: bytes) -> Any:
        check_body_size(len(message), gateway.limits)
        try:
            request = self.request_type.FromString(message)
        except DecodeError:
            raise InvalidRequest(f"The message is not a {self.name} request.") from None
        if self.operation:
            note_model(_model_in(request))
        return await self.handler(gateway, request)


def _model_in(request: Any) -> object:
    """Where TF Serving's messages name it, or the Open Inference Protocol's."""
    named = getattr(request, "model_spec", request)
    return getattr(named, "model_name", None) or getattr(named, "name", None)
