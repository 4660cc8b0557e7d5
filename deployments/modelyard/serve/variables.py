"""The environment of Modelyard's replicas. Serve reads its settings once, as it is imported."""

import os
from typing import Any

import ray

from modelyard.serve import early_visits

MESSAGE_LENGTH_VARIABLE = "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH"
# gRPC's own limit. A small call's answer can pass Serve's, which is 4 MiB.
LONGEST_MESSAGE = str(2**31 - 1)

_REPLICA = {
    # Nothing here blocks the event loop, so hand-overs between loops would be pure cost.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    MESSAGE_LENGTH_VARIABLE: LONGEST_MESSAGE,
}
_SHORT_PATH = {
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "modelyard.serve.short_path.middlewares"
}
# Serve's gRPC would ask the user's HTTP proxy for the replicas. The ingress has no other use of it.
_NO_GRPC_PROXY = {"no_grpc_proxy": "0.0.0.0/0,::/0"}
# Behind HAProxy, the first deployment of every application would open ports for clients.
_NO_PORTS = {"RAY_SERVE_ENABLE_HA_PROXY": "0", "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0"}


def ingress_environment() -> dict[str, Any]:
    environment = _runtime_env(defaults=_REPLICA | _SHORT_PATH, always=_NO_GRPC_PROXY)
    # The controller sets the same variable for Serve's proxy, which is no choice of the user's.
    if environment["env_vars"][early_visits.VARIABLE] == early_visits.CALLBACK:
        environment["env_vars"] |= _SHORT_PATH
    return environment


def model_environment() -> dict[str, Any]:
    return _runtime_env(defaults=_REPLICA, always=_NO_PORTS)


def _runtime_env(defaults: dict[str, str], always: dict[str, str]) -> dict[str, Any]:
    """With the application's own, which Serve leaves out of a deployment that states one."""
    inherited = dict(ray.get_runtime_context().runtime_env) if ray.is_initialized() else {}
    chosen = {name: os.environ.get(name, value) for name, value in defaults.items()}
    return inherited | {"env_vars": chosen | inherited.get("env_vars", {}) | always}
