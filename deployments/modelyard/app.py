"""The Serve applications: `import_path: modelyard.app:build`, `:model` and `:pool`."""

from typing import Any

import ray
from ray import serve

from modelyard.config.applications import INGRESS_NAME as INGRESS_NAME
from modelyard.config.applications import (
    MODEL_NAME,
    POOL_NAME,
    limits_in,
    model_entries,
    pool_entries,
    pool_label,
    pooled_keys,
    valid_model,
)
from modelyard.config.pools import parse_pool, valid_pool
from modelyard.config.schema import ClusterConfig, Limits, ModelConfig, parse_config, parse_model
from modelyard.ray_internals import serve_details
from modelyard.serve.deployments import deployed_configs, deployed_models
from modelyard.serve.ingress import Ingress
from modelyard.serve.launch_folder import anchor_model, anchor_relative_paths
from modelyard.serve.placement import ingress_options, model_options, pool_options
from modelyard.serve.pool_replica import PoolReplica
from modelyard.serve.pool_router import behind_a_root
from modelyard.serve.replica import Replica


def build(args: dict[str, Any]) -> serve.Application:
    """The ingress, with a deployment for each model in `args`. Raises `ConfigError`."""
    details = serve_details()
    alone, applications = dict(deployed_models(details, ingress=None)), deployed_configs(details)
    others = pooled_keys(applications, args) | {name: one.keys for name, one in alone.items()}
    config = anchor_relative_paths(parse_config(args, others))
    valid = {name: one.config for name, one in alone.items() if one.config}
    valid |= _pools_in(applications)
    cluster = config.model_copy(update={"models": valid | config.models})
    resources = ray.cluster_resources() if ray.is_initialized() else {}
    handles = {}
    for name, one in config.models.items():
        deployment = serve.deployment(name=name, **model_options(one, cluster, resources))
        handles[name] = deployment(Replica).bind(name, one, config.limits)
    ingress = serve.deployment(name=INGRESS_NAME, **ingress_options(config))
    return ingress(serve.ingress()(Ingress)).bind(config, handles)


def model(args: dict[str, Any]) -> serve.Application:
    """One model, named after its application, for the ingress to find. Raises `ConfigError`."""
    config = parse_model(args)
    applications = deployed_configs(serve_details())
    models = _models_in(applications)
    if config not in models.values():  # `serve.run` leaves no config with the controller.
        models[MODEL_NAME] = config
    cluster = _cluster_of(models, applications)
    resources = ray.cluster_resources() if ray.is_initialized() else {}
    config = anchor_model(config)
    deployment = serve.deployment(name=MODEL_NAME, **model_options(config, cluster, resources))
    return deployment(Replica).bind(None, config, cluster.limits)


def pool(args: dict[str, Any]) -> serve.Application:
    """Many small models in shared replicas, for the ingress to find. Raises `ConfigError`."""
    config = parse_pool(args)
    applications = deployed_configs(serve_details())
    models = _models_in(applications)
    if config.as_model not in models.values():
        models[POOL_NAME] = config.as_model
    cluster = _cluster_of(models, applications)
    resources = ray.cluster_resources() if ray.is_initialized() else {}
    deployment = serve.deployment(name=POOL_NAME, **pool_options(config, cluster, resources))
    return behind_a_root(
        deployment(PoolReplica).bind(config.with_paths(anchor_model), cluster.limits)
    )


def _cluster_of(
    models: dict[str, ModelConfig], applications: list[dict[str, Any]]
) -> ClusterConfig:
    return ClusterConfig.model_construct(models=models, limits=limits_in(applications) or Limits())


def _pools_in(applications: list[dict[str, Any]]) -> dict[str, ModelConfig]:
    pools = {entry.name: valid_pool(entry.keys) for entry in pool_entries(applications)}
    return {pool_label(name): one.as_model for name, one in pools.items() if one}


def _models_in(applications: list[dict[str, Any]]) -> dict[str, ModelConfig]:
    """They share the cluster's CPUs and GPUs, whichever application they are in."""
    entries = model_entries(applications)
    models = {entry.name: config for entry in entries if (config := valid_model(entry.keys))}
    return models | _pools_in(applications)
