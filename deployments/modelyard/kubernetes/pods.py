"""The pods of a Ray cluster that serves models."""

from typing import Any

from modelyard.kubernetes.serve_config import GIB_PER_CPU, GRPC_PORT, HTTP_PORT
from modelyard.protocols.wire.keys import KEYS_VARIABLE

USER_ID = 1000  # as in cluster/docker/
CACHE_FOLDER = "/var/cache/modelyard"
UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}

_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "MODELYARD_CACHE": CACHE_FOLDER,
    "HF_HOME": f"{CACHE_FOLDER}/huggingface",
}
# No probe asks about models: one that is broken must not take the others out of service.
_NODE_HEALTH = {"path": "/api/healthz", "port": 52365}
_PROXY_HEALTH = {"path": "/-/healthz", "port": HTTP_PORT}


def head_pod(name: str, image: str) -> dict[str, Any]:
    # KubeRay starts Serve only once the head is ready, so this cannot wait for the proxy.
    pod = _pod(name, image, {"cpu": 2, "memory": "8Gi"}, _probe(_NODE_HEALTH, failures=10))
    # KubeRay makes its Services from these. Those named serve and serve-* are for clients.
    pod["spec"]["containers"][0]["ports"] += [
        {"name": "gcs-server", "containerPort": 6379},
        {"name": "dashboard", "containerPort": 8265},
    ]
    return pod


def worker_pod(name: str, image: str, cpus: int, gpus: int) -> dict[str, Any]:
    resources = {"cpu": cpus, "memory": f"{GIB_PER_CPU * cpus}Gi"}
    if gpus:
        resources["nvidia.com/gpu"] = gpus
    # KubeRay's own probe of the proxy would need wget in the image.
    pod = _pod(name, image, resources, _probe(_PROXY_HEALTH, failures=1))
    pod["spec"]["automountServiceAccountToken"] = False
    if gpus:
        toleration = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
        pod["spec"]["tolerations"] = [toleration]
    return pod


def from_secret(secret: str, key: str) -> dict[str, Any]:
    return {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


def _pod(
    name: str, image: str, resources: dict[str, Any], readiness: dict[str, Any]
) -> dict[str, Any]:
    container = {
        "name": "ray",
        "image": image,
        "env": [
            *({"name": variable, "value": value} for variable, value in _VARIABLES.items()),
            {"name": KEYS_VARIABLE, **from_secret(f"{name}-keys", "keys")},
        ],
        "ports": [
            {"name": "serve", "containerPort": HTTP_PORT},
            {"name": "serve-grpc", "containerPort": GRPC_PORT},
        ],
        "resources": {"requests": resources, "limits": resources},
        "readinessProbe": readiness,
        # Ten minutes, as in KubeRay: workers must outlast the restart of a head.
        "livenessProbe": _probe(_NODE_HEALTH, failures=120),
        "securityContext": UNPRIVILEGED,
        "volumeMounts": [{"name": "cache", "mountPath": CACHE_FOLDER}],
    }
    return {
        "metadata": {"labels": {"app.kubernetes.io/part-of": "modelyard"}},
        "spec": {
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER_ID,
                "fsGroup": USER_ID,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [{"name": "cache", "emptyDir": {}}],
        },
    }


def _probe(target: dict[str, Any], failures: int) -> dict[str, Any]:
    return {
        "httpGet": target,
        "periodSeconds": 5,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
