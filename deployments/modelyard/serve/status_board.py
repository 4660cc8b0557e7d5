"""Each model's status, from its replicas' notes and, where it has none, from Serve."""

import logging
import os

import ray
from ray import serve
from ray.serve.schema import DeploymentStatusOverview

from modelyard.config.schema import ClusterConfig, ModelConfig
from modelyard.core.status import HostStatus, ModelStatus, ReplicaStatus
from modelyard.serve.board import Board

logger = logging.getLogger(__name__)


class StatusBoard:
    def __init__(self) -> None:
        self._board = Board[ReplicaStatus]("status")
        self._application = serve.get_replica_context().app_name

    def post(self, status: HostStatus) -> None:
        try:
            self._board.post(ReplicaStatus(ray.util.get_node_ip_address(), os.getpid(), status))
        except Exception:
            logger.exception("The status could not be posted.")

    def read(self, config: ClusterConfig) -> dict[str, ModelStatus]:
        replicas: dict[str, list[ReplicaStatus]] = {name: [] for name in config.models}
        for model, _, note in self._board.read():
            replicas.get(model, []).append(note)
        deployments = {} if all(replicas.values()) else self._deployments()
        return {
            name: _of_replicas(model, replicas[name])
            if replicas[name]
            else _without_replicas(model, deployments.get(name))
            for name, model in config.models.items()
        }

    def _deployments(self) -> dict[str, DeploymentStatusOverview]:
        try:
            overview = serve.status().applications.get(self._application)
        except Exception:  # The controller is restarting.
            return {}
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
    wanted = model.min_replicas or (deployment is not None and deployment.replica_states)
    shortage = _shortage(model)
    if not wanted:
        return ModelStatus(model.type, "sleeping", shortage, [])
    return ModelStatus(model.type, "unschedulable" if shortage else "starting", shortage, [])


def _shortage(model: ModelConfig) -> str | None:
    """Why no node of today's cluster could ever hold a replica."""
    if not (model.cpus or model.gpus):
        return None
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus, gpus = model.cpus or 0, model.gpus or 0
    if any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
        return None
    most = {kind: max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU")}
    return (
        f"No node has the {cpus:g} CPUs and {gpus:g} GPUs that a replica asks for; the most on one "
        f"are {most['CPU']:g} and {most['GPU']:g}. Lower `cpus` or `gpus`, or add such a node."
    )
