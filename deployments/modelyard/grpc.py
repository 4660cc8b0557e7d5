"""For a Serve config: `grpc_servicer_functions: [modelyard.grpc.add_services]`."""

from collections import defaultdict
from typing import Any

import grpc

from modelyard.protocols.grpc_services import RPCS


def add_services(servicer: object, server: Any) -> None:
    """Declare the methods to Serve's proxy, which passes their messages on unparsed."""
    services: dict[str, dict[str, Any]] = defaultdict(dict)
    for rpc in RPCS.values():
        # Serve puts its own behaviour in the place of this one.
        services[rpc.service][rpc.name] = grpc.unary_unary_rpc_method_handler(None)
    for service, handlers in services.items():
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
