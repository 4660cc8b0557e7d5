"""The resources and scaling of each deployment."""

from collections.abc import Mapping
from typing import Any

from modelyard.config.pools import PoolConfig
from modelyard.config.schema import ClusterConfig, ModelConfig, Scaled
from modelyard.ray_internals import HEAD_NODE_RESOURCE
from modelyard.serve.autoscaling import by_calls_and_requests
from modelyard.serve.pool_router import PoolRouter
from modelyard.serve.variables import ingress_environment, model_environment

# An update starts each replica's replacement before it stops the replica.
_SURGE = 2
_ON_HEAD = {HEAD_NODE_RESOURCE: 0.001}
# Models come and go while the ingress runs, so its limit leaves room for this many.
_MOST_MODELS = 1000
# Calls in flight at a replica of a pool, over all its models.
_POOL_TARGET = 32


def model_options(
    model: ModelConfig, cluster: ClusterConfig, resources: Mapping[str, float]
) -> dict[str, Any]:
    """Arguments for `serve.deployment`. `resources` are the whole Ray cluster's."""
    gpus = _gpus(model, cluster, resources)
    batch_size = model.batch_size_on(gpus)
    # A language model's call is one request in a slot. A tensor model's is up to a whole batch.
    target = batch_size * 1.25 if model.runtime.kind == "language" else 8
    return {
        **_common_options(model, target, cluster),
        "ray_actor_options": {
            "num_cpus": _default_cpus(cluster, resources) if model.cpus is None else model.cpus,
            "num_gpus": gpus,
            "runtime_env": model_environment(),
        },
        # The ingress reads this.
        "user_config": model.model_dump(mode="json", exclude_unset=True),
        "max_ongoing_requests": max(2 * batch_size, 16),
        "logging_config": {"enable_access_log": False},
    }


def pool_options(
    pool: PoolConfig, cluster: ClusterConfig, resources: Mapping[str, float]
) -> dict[str, Any]:
    return {
        **_common_options(pool, _POOL_TARGET, cluster),
        "ray_actor_options": {
            "num_cpus": _default_cpus(cluster, resources) if pool.cpus is None else pool.cpus,
            "num_gpus": pool.gpus,
            "runtime_env": model_environment(),
        },
        # The ingress bounds each model's calls. Those that wait for a load must block no others.
        "max_ongoing_requests": cluster.limits.max_queued_requests * _MOST_MODELS,
        "request_router_config": {
            "request_router_class": f"{PoolRouter.__module__}:{PoolRouter.__name__}",
            "request_routing_stats_period_s": 2,
        },
        "logging_config": {"enable_access_log": False},
    }


def ingress_options(cluster: ClusterConfig) -> dict[str, Any]:
    ingress = cluster.ingress
    # Serve does not retry a request whose ingress dies, so by default none is on a worker.
    resources = _ON_HEAD if ingress.placement == "head" else {}
    return {
        **_common_options(ingress, 256, cluster),
        "ray_actor_options": {
            "num_cpus": ingress.cpus or 0,
            "resources": resources,
            "runtime_env": ingress_environment(),
        },
        # Room for every model's full queue, so that one model's overload never blocks another.
        "max_ongoing_requests": cluster.limits.max_queued_requests * _MOST_MODELS,
        "logging_config": {"enable_access_log": ingress.access_log},
    }


def _common_options(scaled: Scaled, target: float, cluster: ClusterConfig) -> dict[str, Any]:
    return {
        "max_surge_percent": 100,
        "graceful_shutdown_timeout_s": cluster.limits.deadline_seconds,
        "health_check_period_s": 5,
        "autoscaling_config": {
            "min_replicas": scaled.min_replicas,
            "max_replicas": scaled.most_replicas,
            "policy": {"policy_function": by_calls_and_requests},
            "target_ongoing_requests": target,
            "look_back_period_s": 15,
            "upscale_delay_s": 10,
            "downscale_delay_s": scaled.idle_seconds,
        },
    }


def _default_cpus(cluster: ClusterConfig, resources: Mapping[str, float]) -> float:
    """A share small enough that no deployment's growth can leave another unschedulable."""
    models = cluster.models.values()
    claimed = sum(one.cpus * one.most_replicas for one in (*models, cluster.ingress) if one.cpus)
    replicas = sum(model.most_replicas for model in models if model.cpus is None)
    return _share(resources.get("CPU", 0) - claimed, replicas)


def _gpus(model: ModelConfig, cluster: ClusterConfig, resources: Mapping[str, float]) -> float:
    if model.gpus is not None:
        return model.gpus
    if not model.runtime.can_use_gpu:
        return 0
    models = cluster.models.values()
    claimed = sum(m.gpus * m.most_replicas for m in models if m.gpus is not None)
    replicas = sum(m.most_replicas for m in models if m.gpus is None and m.runtime.can_use_gpu)
    return _share(resources.get("GPU", 0) - claimed, replicas)


def _share(free: float, replicas: int) -> float:
    return min(1.0, max(0, int(free / (_SURGE * replicas) * 1000)) / 1000)
