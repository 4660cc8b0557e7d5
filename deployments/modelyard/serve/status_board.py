"""Replicas' status, kept in Ray's key-value store.

Reading it asks no replica anything, so it wakes no sleeping model, waits for no busy one, and
shows one that is still in its constructor.
"""

import os
import pickle

import ray
from ray import serve
from ray.experimental import internal_kv
from ray.serve.schema import DeploymentStatusOverview

from modelyard.config.schema import ClusterConfig, ModelConfig
from modelyard.core.status import HostStatus, ModelStatus, ReplicaStatus

_NAMESPACE = b"modelyard"


def post_status(model: str, status: HostStatus) -> None:
    """Called within a replica. The entry counts for as long as its actor lives."""
    actor = ray.get_runtime_context().get_actor_name()
    entry = ReplicaStatus(ray.util.get_node_ip_address(), os.getpid(), status)
    key = f"{serve.get_replica_context().app_name}\n{model}\n{actor}"
    internal_kv._internal_kv_put(key, pickle.dumps(entry), namespace=_NAMESPACE)


def read_status(application: str, config: ClusterConfig) -> dict[str, ModelStatus]:
    """Blocks on Ray's control plane."""
    replicas: dict[str, list[ReplicaStatus]] = {name: [] for name in config.models}
    # Keys before actors: an actor that starts in between must not be taken for dead.
    keys = internal_kv._internal_kv_list(f"{application}\n", namespace=_NAMESPACE)
    alive = set(ray.util.list_named_actors())
    for key in sorted(keys):
        _, model, actor = key.decode().split("\n")
        if actor not in alive:
            internal_kv._internal_kv_del(key, namespace=_NAMESPACE)
        elif model in replicas and (
            entry := internal_kv._internal_kv_get(key, namespace=_NAMESPACE)
        ):
            replicas[model].append(pickle.loads(entry))
    deployments = {} if all(replicas.values()) else _deployments(application)
    return {
        name: _of_replicas(model, replicas[name])
        if replicas[name]
        else _without_replicas(model, deployments.get(name))
        for name, model in config.models.items()
    }


def _deployments(application: str) -> dict[str, DeploymentStatusOverview]:
    overview = serve.status().applications.get(application)
    return dict(overview.deployments) if overview else {}


def _of_replicas(model: ModelConfig, replicas: list[ReplicaStatus]) -> ModelStatus:
    best = min(replicas, key=lambda one: ("ready", "loading", "failed").index(one.host.state))
    error = next((replica.host.error for replica in replicas if replica.host.error), None)
    return ModelStatus(model.type, best.host.state, error, replicas)


def _without_replicas(
    model: ModelConfig, deployment: DeploymentStatusOverview | None
) -> ModelStatus:
    if deployment is not None and deployment.status == "DEPLOY_FAILED":
        return ModelStatus(model.type, "failed", deployment.message.partition("\n")[0], [])
    if model.min_replicas or (deployment is not None and deployment.replica_states):
        return ModelStatus(model.type, "starting", None, [])
    return ModelStatus(model.type, "sleeping", None, [])
