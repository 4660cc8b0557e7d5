"""An HTTP route whose failures all come back in its protocol's format."""

import logging
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Scope

from modelyard.core import errors
from modelyard.core.errors import ModelyardError, error_kind
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.wire.json_text import json_response
from modelyard.protocols.wire.timing import begin_request, finish_request

logger = logging.getLogger(__name__)

Handler = Callable[[Gateway, Request], Awaitable[Response]]
ErrorFormat = Callable[[ModelyardError], object]

_STATUSES: dict[type[ModelyardError], int] = {
    errors.InvalidRequest: 400,
    errors.Unauthorized: 401,
    errors.NotFound: 404,
    errors.TooLarge: 413,
    errors.Overloaded: 429,
    errors.Unsupported: 501,
    errors.ModelUnavailable: 503,
    errors.DeadlineExceeded: 504,
}
_RETRY_AFTER_SECONDS = {429: "1", 503: "5"}
_CLIENT_CLOSED_REQUEST = 499


def route_path(scope: Scope) -> str:
    """Without the application's prefix."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")) or "/")


def http_status(error: ModelyardError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def kind_of_status(status: int) -> str:
    """For a failure of which only the status is known."""
    otherwise = errors.InvalidRequest if status < 500 else errors.InferenceFailed
    return next((kind for kind, its in _STATUSES.items() if its == status), otherwise).__name__


def plain_error(error: ModelyardError) -> object:
    return {"error": str(error)}


def for_client(error: Exception) -> ModelyardError:
    """A fault of ours goes to the log, and only its existence to the client."""
    if isinstance(error, ModelyardError):
        return error
    logger.error("A request failed unexpectedly.", exc_info=error)
    return ModelyardError("Internal error. The ingress's log has the details.")


def error_response(error: ModelyardError, error_format: ErrorFormat) -> Response:
    response = json_response(error_format(error), http_status(error))
    if seconds := _RETRY_AFTER_SECONDS.get(response.status_code):
        response.headers["Retry-After"] = seconds
    return response


def endpoint(
    method: str,
    path: str,
    handler: Handler,
    error_format: ErrorFormat = plain_error,
    operation: str | None = None,
) -> Route:
    """With an `operation` its requests are timed, traced and counted. A probe's are not."""

    async def respond(request: Request) -> Response:
        gateway, scope, response = request.app.state.gateway, request.scope, None
        timeline = begin_request(gateway, scope, operation, path) if operation else None
        try:
            response = await handler(gateway, request)
        except ClientDisconnect:
            response = Response(status_code=_CLIENT_CLOSED_REQUEST)
        except Exception as error:
            response = error_response(for_client(error), error_format)
            if timeline:
                timeline.error = error_kind(error)
        finally:
            if timeline:
                finish_request(gateway, timeline, response)
        return response

    return Route(path, respond, methods=[method], name=handler.__name__)
