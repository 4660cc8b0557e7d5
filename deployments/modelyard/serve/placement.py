"""The resources and scaling of each deployment."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any

from modelyard.config.schema import ClusterConfig, ModelConfig

INGRESS_MAX_REPLICAS = 4
# An update starts each replica's replacement before it stops the replica.
_SURGE = 2
# A package whose presence means that the framework was installed with CUDA.
_CUDA_PACKAGES = {
    "jax": ("jax-cuda12-plugin", "jax-cuda13-plugin"),
    "tensorflow": ("nvidia-cudnn-cu12",),
}
_COMMON = {
    "max_surge_percent": 100,
    # A line for each request costs as much as a small model's answer.
    "logging_config": {"enable_access_log": False},
}
_PACE = {"upscale_delay_s": 10, "look_back_period_s": 15, "downscale_delay_s": 300}


def model_options(
    model: ModelConfig, cluster: ClusterConfig, resources: Mapping[str, float]
) -> dict[str, Any]:
    """Arguments for `serve.deployment`. `resources` are the whole Ray cluster's."""
    # A language model's call is one request in a slot. A tensor model's is up to a whole batch.
    target = model.batch_size * 1.25 if model.runtime.kind == "language" else 8
    return {
        **_COMMON,
        "ray_actor_options": {
            "num_cpus": _default_cpus(cluster, resources) if model.cpus is None else model.cpus,
            "num_gpus": _gpus(model, cluster, resources),
        },
        "max_ongoing_requests": max(2 * model.batch_size, 16),
        "graceful_shutdown_timeout_s": cluster.limits.deadline_seconds,
        "autoscaling_config": {
            **_PACE,
            "min_replicas": model.min_replicas,
            "max_replicas": model.most_replicas,
            "target_ongoing_requests": target,
        },
    }


def ingress_options(cluster: ClusterConfig, resources: Mapping[str, float]) -> dict[str, Any]:
    # Room for every model's full queue, so that one model's overload never blocks another.
    capacity = cluster.limits.max_queued_requests * (len(cluster.models) + 1)
    return {
        **_COMMON,
        "ray_actor_options": {"num_cpus": _default_cpus(cluster, resources)},
        "max_ongoing_requests": capacity,
        "graceful_shutdown_timeout_s": cluster.limits.deadline_seconds,
        "autoscaling_config": {
            **_PACE,
            "min_replicas": 1,
            "max_replicas": INGRESS_MAX_REPLICAS,
            "target_ongoing_requests": 256,
        },
    }


def _default_cpus(cluster: ClusterConfig, resources: Mapping[str, float]) -> float:
    """A share small enough that no deployment's growth can leave another unschedulable."""
    models = cluster.models.values()
    claimed = sum(m.cpus * m.most_replicas for m in models if m.cpus is not None)
    replicas = INGRESS_MAX_REPLICAS + sum(m.most_replicas for m in models if m.cpus is None)
    return _share(resources.get("CPU", 0) - claimed, replicas)


def _gpus(model: ModelConfig, cluster: ClusterConfig, resources: Mapping[str, float]) -> float:
    if model.gpus is not None:
        return model.gpus
    if not _can_use_gpu(model):
        return 0
    models = cluster.models.values()
    claimed = sum(m.gpus * m.most_replicas for m in models if m.gpus is not None)
    replicas = sum(m.most_replicas for m in models if m.gpus is None and _can_use_gpu(m))
    return _share(resources.get("GPU", 0) - claimed, replicas)


def _share(free: float, replicas: int) -> float:
    return min(1.0, max(0, int(free / (_SURGE * replicas) * 1000)) / 1000)


def _can_use_gpu(model: ModelConfig) -> bool:
    """Decided from what is installed, since the builder imports no framework."""
    packages = _CUDA_PACKAGES.get(model.runtime.framework, ())
    return any(next(iter(importlib.metadata.distributions(name=n)), None) for n in packages)
