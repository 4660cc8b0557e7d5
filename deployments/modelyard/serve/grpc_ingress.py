"""The ingress's gRPC methods. Serve calls the attribute that is named like the RPC."""

from collections.abc import Awaitable, Callable
from typing import Any

from grpc import StatusCode
from ray.serve.grpc_util import RayServegRPCContext

from modelyard.core.errors import error_kind
from modelyard.gateway.gateway import Gateway, caller
from modelyard.protocols.grpc_services import RPCS
from modelyard.protocols.wire.endpoint import for_client
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.protocols.wire.rpc import Rpc, grpc_code
from modelyard.telemetry.server_timing import server_timing
from modelyard.telemetry.timeline import Origin, Timeline

_HEALTH_PROBES = ("ServerLive", "ServerReady")
# Details travel in a trailer of at most 8 KiB, percent-encoded.
_MAX_DETAIL_BYTES = 2000


class GrpcIngress:
    _gateway: Gateway
    _keys: ApiKeys


def _method(rpc: Rpc) -> Callable[..., Awaitable[Any]]:
    async def method(self: GrpcIngress, message: bytes, grpc_context: RayServegRPCContext) -> Any:
        outcomes, metadata = self._gateway.outcomes, dict(grpc_context.invocation_metadata())
        timeline, code = Timeline(rpc.operation or "other"), StatusCode.CANCELLED
        try:
            if rpc.name not in _HEALTH_PROBES:
                caller.set(self._keys.check(metadata))
            response = await rpc.answer(self._gateway, message)
            code = StatusCode.OK
            return response
        except Exception as error:
            failure, timeline.error = for_client(error), error_kind(error)
            grpc_context.set_code(code := grpc_code(failure))
            details = str(failure).encode(errors="replace")[:_MAX_DETAIL_BYTES]
            grpc_context.set_details(details.decode(errors="ignore"))
            return rpc.request_type()  # Serve needs some message, and gRPC drops it.
        finally:
            if rpc.operation or code is StatusCode.UNAUTHENTICATED:
                timing = server_timing(timeline).decode()
                grpc_context.set_trailing_metadata([("server-timing", timing)])
                if outcomes.is_tracing:
                    timeline.origin = _origin(rpc, metadata, code)
                outcomes.end(timeline)

    return method


def _origin(rpc: Rpc, metadata: dict[str, str], code: StatusCode) -> Origin:
    attributes = {
        "rpc.system": "grpc",
        "rpc.service": rpc.service,
        "rpc.method": rpc.name,
        "rpc.grpc.status_code": code.value[0],
    }
    return Origin(f"{rpc.service}/{rpc.name}", metadata, attributes)


for _rpc in RPCS.values():
    setattr(GrpcIngress, _rpc.name, _method(_rpc))
