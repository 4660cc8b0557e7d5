"""The RayService for a Serve config, with worker groups sized for its models."""

import importlib.metadata
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from modelyard.config.file import ConfigFile
from modelyard.core.errors import ConfigError, excerpt
from modelyard.kubernetes.pods import UNPRIVILEGED, from_secret, head_pod, worker_pod
from modelyard.kubernetes.serve_config import for_pods

_LEAST_POD_CPUS = 4


@dataclass(frozen=True)
class Target:
    """What a manifest needs to know that a Serve config does not say."""

    name: str
    image: str
    gpu_image: str
    redis: str | None

    def __post_init__(self) -> None:
        # KubeRay adds suffixes, and the longest result must still name a Service.
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,45}[a-z0-9])?", self.name):
            raise ConfigError(
                "--name: expected up to 47 lower-case letters, digits and inner hyphens, "
                f"starting with a letter, got {excerpt(self.name)}"
            )
        for option, image in (("--image", self.image), ("--gpu-image", self.gpu_image)):
            if not re.fullmatch(r"\S+", image):
                raise ConfigError(f"{option}: expected an image's name, got {excerpt(image)}")
        if self.redis is not None and not re.fullmatch(r"(rediss?://)?[^\s/@]+:\d+", self.redis):
            raise ConfigError("--redis: expected HOST:PORT. The password goes in a Secret.")


@dataclass(frozen=True)
class _Demand:
    """What one deployment asks of the workers at most."""

    cpus: float
    gpus: float
    replicas: int


def ray_service(file: ConfigFile, target: Target) -> str:
    """As YAML. Raises `ConfigError`."""
    file.cluster()
    adapted = for_pods(file, fault_tolerant=bool(target.redis), name=target.name)
    demands = _demands(adapted)
    on_cpu, on_gpu = [d for d in demands if not d.gpus], [d for d in demands if d.gpus]
    cluster: dict[str, Any] = {
        "rayVersion": importlib.metadata.version("ray"),
        # KubeRay makes the token, and gives it to every pod and to itself.
        "authOptions": {"mode": "token"},
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"version": "v2", "securityContext": UNPRIVILEGED},
        "headGroupSpec": {
            "rayStartParams": {"num-cpus": "0"},
            "template": head_pod(target.name, target.image),
        },
        "workerGroupSpecs": [
            _worker_group("cpu", target, on_cpu, least=2 if target.redis else int(bool(on_cpu))),
            _worker_group("gpu", target, on_gpu, least=0),
        ],
    }
    if target.redis:
        cluster["gcsFaultToleranceOptions"] = {
            "redisAddress": target.redis,
            "redisPassword": from_secret(f"{target.name}-redis", "password"),
        }
    return _as_yaml(
        {
            "apiVersion": "ray.io/v1",
            "kind": "RayService",
            "metadata": {"name": target.name},
            "spec": {
                "serveConfigV2": _as_yaml(adapted.document),
                "excludeHeadPodFromServeSvc": bool(target.redis),
                "rayClusterConfig": cluster,
            },
        }
    )


def _demands(file: ConfigFile) -> list[_Demand]:
    config = file.cluster()
    scaled = [*config.models.values(), *(pool.as_model for pool in file.valid_pools().values())]
    demands = [_Demand(one.cpus or 0, one.gpus or 0, one.most_replicas) for one in scaled]
    if config.ingress.cpus:
        demands.append(_Demand(config.ingress.cpus, 0, config.ingress.most_replicas))
    return demands


def _worker_group(
    group: str, target: Target, demands: Sequence[_Demand], least: int
) -> dict[str, Any]:
    """A pod holds the largest replica. The group holds them all twice over, for an update."""
    cpus = math.ceil(max([_LEAST_POD_CPUS, *(demand.cpus for demand in demands)]))
    gpus = math.ceil(max([1, *(demand.gpus for demand in demands)])) if group == "gpu" else 0
    pods = sum(demand.replicas / _replicas_in_a_pod(demand, cpus, gpus) for demand in demands)
    most = max(2 * math.ceil(pods), least, 1)
    template = worker_pod(target.name, target.gpu_image if gpus else target.image, cpus, gpus)
    # KubeRay ignores new limits unless a template changes too, which starts a second cluster.
    # Given as the next power of two, so that most new models are still added in place: the limit
    # that stays is then over half of `most`, which holds every replica once.
    rounded = 1 << most.bit_length()
    template["metadata"]["annotations"] = {"modelyard/group-size": f"{least} to under {rounded}"}
    return {
        "groupName": group,
        "minReplicas": least,
        "maxReplicas": most,
        "rayStartParams": {},
        "template": template,
    }


def _replicas_in_a_pod(demand: _Demand, cpus: int, gpus: int) -> float:
    shares = ((cpus, demand.cpus), (gpus, demand.gpus))
    return min((int(whole / share) for whole, share in shares if share), default=math.inf)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # KubeRay's parser also reads y, n, 1e3 and 0o7 as something other than text.
        ambiguous = re.fullmatch(r"[yYnN]|[-+]?[\d._]+[eE][-+]?\d+|[-+]?0[oOXB]\w+|[-+]?\d+", text)
        style = "|" if "\n" in text.strip() else '"' if ambiguous or "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _as_yaml(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=100)
