"""The start and the end of an HTTP request's timeline."""

from starlette.responses import Response, StreamingResponse
from starlette.types import Scope

from modelyard.gateway.gateway import Gateway
from modelyard.telemetry.server_timing import server_timing
from modelyard.telemetry.timeline import Origin, Timeline

_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}
_LONGEST_REQUEST_ID = 128


def begin_request(gateway: Gateway, scope: Scope, operation: str, route: str = "") -> Timeline:
    timeline = Timeline(operation)
    timeline.model = scope.get("path_params", {}).get("model")
    if gateway.outcomes.is_tracing:
        timeline.origin = _origin(scope, route)
    return timeline


def finish_request(gateway: Gateway, timeline: Timeline, response: Response | None) -> None:
    """A cancelled request has no response. A stream ends its timeline itself."""
    if response is not None:
        response.raw_headers.append((b"server-timing", server_timing(timeline)))
        if timeline.origin:
            timeline.origin.attributes["http.response.status_code"] = response.status_code
    if not isinstance(response, StreamingResponse):
        gateway.outcomes.end(timeline)


def refused(scope: Scope, kind: str, response: Response) -> Response:
    """For a request that is answered before it has a route."""
    gateway = scope["app"].state.gateway
    timeline = begin_request(gateway, scope, "other")
    timeline.model, timeline.error = None, kind
    finish_request(gateway, timeline, response)
    return response


def _origin(scope: Scope, route: str) -> Origin:
    """Without the path and the query, which are the client's text."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    is_known = (method := scope.get("method")) in _METHODS
    attributes: dict[str, str | int] = {
        "http.request.method": str(method) if is_known else "_OTHER",
        "url.scheme": scope.get("scheme", "http"),
    }
    if route:
        attributes["http.route"] = route = scope.get("root_path", "") + route
    if request_id := headers.get("x-request-id"):
        attributes["modelyard.request_id"] = request_id[:_LONGEST_REQUEST_ID]
    return Origin(f"{method if is_known else 'HTTP'} {route}".rstrip(), headers, attributes)
