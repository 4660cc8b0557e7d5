"""The Serve application: `import_path: modelyard.app:build`."""

from typing import Any

import ray
from ray import serve

from modelyard.config.schema import parse_config
from modelyard.serve.ingress import Ingress
from modelyard.serve.launch_folder import anchor_relative_paths
from modelyard.serve.placement import ingress_options, model_options
from modelyard.serve.replica import Replica

# No model's name can start with an underscore.
INGRESS_NAME = "_ingress"


def build(args: dict[str, Any]) -> serve.Application:
    """A deployment for each model in `args`, bound under one ingress. Raises `ConfigError`."""
    config = anchor_relative_paths(parse_config(args))
    resources = ray.cluster_resources() if ray.is_initialized() else {}
    handles = {}
    for name, model in config.models.items():
        deployment = serve.deployment(name=name, **model_options(model, config, resources))
        handles[name] = deployment(Replica).bind(name, model, config.limits)
    ingress = serve.deployment(name=INGRESS_NAME, **ingress_options(config))
    return ingress(serve.ingress()(Ingress)).bind(config, handles)
