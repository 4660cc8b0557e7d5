"""Where the cluster will answer, and whether it can listen there."""

import errno
import socket
from dataclasses import dataclass
from typing import Self

from ray.serve.schema import ServeDeploySchema

from modelyard.config.file import ConfigFile
from modelyard.core.errors import ConfigError

LOOPBACK = "127.0.0.1"
EVERY_INTERFACE = "0.0.0.0"


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    route_prefix: str
    grpc_port: int | None

    @classmethod
    def of(cls, file: ConfigFile) -> Self:
        """`file` has passed `check`."""
        config = ServeDeploySchema.model_validate(file.document)
        http, grpc = config.http_options, config.grpc_options
        prefix = config.applications[file.application_location[1]].route_prefix
        if config.proxy_location == "Disabled" or prefix is None or http.ssl_certfile:
            raise ConfigError(
                f"`modelyard up` needs a plain HTTP route, which {file.path} turns off: "
                "start it with `serve run` instead."
            )
        return cls(
            http.host, http.port, prefix, grpc.port if grpc.grpc_servicer_functions else None
        )

    @property
    def url(self) -> str:
        host = {EVERY_INTERFACE: LOOPBACK, "::": "::1"}.get(self.host, self.host)
        host = f"[{host}]" if ":" in host else host
        return f"http://{host}:{self.port}{self.route_prefix.rstrip('/')}"

    def check_free(self) -> None:
        """Serve would retry a busy port for ever, and say so only in its log."""
        _check_port(self.host, self.port, "http_options")
        if self.grpc_port is not None:
            _check_port(EVERY_INTERFACE, self.grpc_port, "grpc_options")


def spare_port(preferred: int, promised: set[int | None]) -> int:
    """`preferred`, or the next port above it that is neither in use nor promised."""
    for port in range(preferred, 2**16):
        if port not in promised and _bind_error(EVERY_INTERFACE, port) is None:
            return port
    raise ConfigError(f"No port from {preferred} up is free: stop what is holding them.")


def _check_port(host: str, port: int, section: str) -> None:
    if (error := _bind_error(host, port)) is None:
        return
    if error.errno == errno.EADDRINUSE:
        raise ConfigError(
            f"Port {port} is in use: stop the program that has it, or change {section}.port."
        )
    key = "port" if error.errno == errno.EACCES else "host"
    raise ConfigError(
        f"Cannot listen on port {port} of {host} ({error.strerror}): change {section}.{key}."
    )


def _bind_error(host: str, port: int) -> OSError | None:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            # As the servers do, so that the last run's closed connections are no obstacle.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError as error:
        return error
    return None
