"""What changes in a Serve config when its nodes are pods."""

import copy
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from modelyard.config.applications import CALLBACK, CALLBACK_VARIABLE, LIVE_URL_VARIABLE
from modelyard.config.file import ConfigFile
from modelyard.config.pools import PoolConfig
from modelyard.config.schema import ClusterConfig
from modelyard.core.errors import excerpt
from modelyard.sources.uri import is_local

HTTP_PORT = 8000
GRPC_PORT = 8500
GIB_PER_CPU = 4
# Its processes and their frameworks, twice over while a worker is replaced.
_POOL_OVERHEAD_GIB = 2
_GRPC_SERVICES = "modelyard.grpc.add_services"


def for_pods(file: ConfigFile, fault_tolerant: bool, name: str = "modelyard") -> ConfigFile:
    """A copy of a valid config, which listens on the pod's address and states its resources."""
    adapted = ConfigFile(file.path, copy.deepcopy(file.document), file.tree)
    document, args = adapted.document, adapted.application.setdefault("args", {})
    http, grpc = document.get("http_options") or {}, document.get("grpc_options") or {}
    services = dict.fromkeys([*grpc.get("grpc_servicer_functions", []), _GRPC_SERVICES])
    document["http_options"] = http | {"host": "0.0.0.0", "port": HTTP_PORT}
    document["grpc_options"] = grpc | {"port": GRPC_PORT, "grpc_servicer_functions": [*services]}
    # A worker pod is ready when its own proxy answers.
    document["proxy_location"] = "EveryNode"
    # The defaults are shares of the nodes that exist, which would never ask for another pod.
    for entry in adapted.models.values():
        entry.keys.update(_with_defaults(entry.keys, cpus=1, gpus=0))
    # A pod's memory goes by its CPUs, so a pool asks for those that come with what it needs.
    for pool_name, pool in adapted.valid_pools().items():
        cpus = math.ceil((pool.max_memory / 2**30 + _POOL_OVERHEAD_GIB) / GIB_PER_CPU)
        keys = adapted.pools[pool_name].keys
        keys.update(_with_defaults(keys, cpus=cpus))
    variables = document
    for key in ("controller_options", "runtime_env", "env_vars"):
        variables[key] = dict(variables.get(key) or {})
        variables = variables[key]
    variables.setdefault(CALLBACK_VARIABLE, CALLBACK)
    # A new cluster asks the one that serves now, before it starts without a model that is broken.
    prefix = (adapted.application.get("route_prefix") or "").rstrip("/")
    variables.setdefault(LIVE_URL_VARIABLE, f"http://{name}-serve-svc:{HTTP_PORT}{prefix}")
    if fault_tolerant:
        ingress = args.get("ingress", {})
        replicas = min(2, ingress.get("max_replicas") or 2, key=int)
        args["ingress"] = _with_defaults(ingress, placement="anywhere", min_replicas=replicas)
    if (ingress := args.get("ingress", {})).get("placement") == "anywhere":
        args["ingress"] = _with_defaults(ingress, cpus=1)
    else:
        ingress.pop("cpus", None)  # The head offers Ray none, to keep models off it.
    return adapted


def cautions(
    config: ClusterConfig,
    fault_tolerant: bool,
    standing_alone: Collection[str] = (),
    pools: Mapping[str, PoolConfig] | None = None,
) -> Iterator[str]:
    """What is valid in the user's config, but may not do in pods what it did on one machine."""
    places = {
        f"{name}.args" if name in standing_alone else f"args.models.{name}": model
        for name, model in config.models.items()
    }
    for name, pool in (pools or {}).items():
        places[f"{name}.args"] = pool.as_model
        for one in pool.models or ():
            places[f"{name}.args.models.{one}"] = pool.model(one, pool.type_of(one))
    for where, model in places.items():
        for key in ("source", "vocabulary", "python", "hooks"):
            if (path := getattr(model, key)) and is_local(path):
                yield (
                    f"{where}.{key}: {excerpt(path)} is a local path. "
                    "It must be in the image, or on a volume that every worker pod mounts."
                )
        if model.capture:
            yield f"{where}.capture.path: its files go with the pod, unless it is on a volume."
        if model.cpus == 0 and not model.gpus:
            yield f"{where}.cpus: with 0 it may run on the head, and never adds a pod."
    ingress = config.ingress
    chosen = ingress.placement if "placement" in ingress.model_fields_set else None
    if fault_tolerant and chosen == "head":
        yield "args.ingress.placement: with `head`, nothing is answered while the head restarts."
    if ingress.cpus and (chosen == "head" or not (chosen or fault_tolerant)):
        yield "args.ingress.cpus: left out, since the ingress has the head pod's CPUs to itself."


def _with_defaults(section: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    return section | {key: value for key, value in defaults.items() if section.get(key) is None}
