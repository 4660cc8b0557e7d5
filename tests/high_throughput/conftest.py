"""The committed RayService's Serve config and variables, on a local Ray.

Its high-throughput settings change how every call travels.
"""

import json
import tempfile

import pytest
import yaml

from tests.fixtures.cluster import Cluster, free_port
from tests.fixtures.isolation import REPOSITORY

KEY = "a-key-for-tests"


@pytest.fixture(scope="package")
def ray_service():
    return yaml.safe_load((REPOSITORY / "cluster/kubernetes/base/rayservice.yaml").read_text())


@pytest.fixture(scope="package")
def worker(ray_service):
    group = ray_service["spec"]["rayClusterConfig"]["workerGroupSpecs"][0]
    return group["template"]["spec"]["containers"][0]


@pytest.fixture(scope="package")
def cluster(ray_service, worker, tmp_path_factory, mxnet_models):
    config = yaml.safe_load(ray_service["spec"]["serveConfigV2"])
    models = config["applications"][0]["args"]["models"]
    for name in models.keys() - {"intent"}:
        models[name]["min_replicas"] = 0
    models["wide"] = {**models["intent"], "source": str(mxnet_models / "wide")}

    cache = worker["volumeMounts"][0]["mountPath"]
    env = {variable["name"]: variable.get("value", KEY) for variable in worker["env"]}
    env = {name: value for name, value in env.items() if not value.startswith(cache)}
    # What KubeRay adds, for `authOptions` and from the pod's limits.
    env["RAY_AUTH_MODE"], env["RAY_AUTH_TOKEN"] = "token", "a-token-for-tests"
    env["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": worker["resources"]["limits"]["cpu"]})

    # Short, since HAProxy's socket paths hold a node's id and must fit in 107 bytes.
    with tempfile.TemporaryDirectory(prefix="hap", ignore_cleanup_errors=True) as folder:
        env |= private_haproxy(folder)
        with Cluster(config, tmp_path_factory.mktemp("up"), env, grpc=True) as up:
            up.key = KEY
            up.http.headers["Authorization"] = f"Bearer {KEY}"
            yield up.wait_until_settled()


def private_haproxy(folder):
    """By default its files and ports are fixed, and would be those of the user's own cluster."""
    files = ["CONFIG_FILE_LOC", "SERVER_STATE_FILE", "LOG_TARGET"]
    files += ["SOCKET_PATH", "EXPORTER_SOCKET_PATH", "METRICS_SOCKET_PATH"]
    settings = {f"HAPROXY_{name}": f"{folder}/{n}" for n, name in enumerate(files)}
    settings["HAPROXY_SERVER_STATE_BASE"] = folder
    for name in ("HAPROXY_METRICS", "HAPROXY_STATS", "FALLBACK_PROXY_HTTP", "FALLBACK_PROXY_GRPC"):
        settings[f"{name}_PORT"] = free_port()
    # Ranges, in which Serve passes over any port that is taken.
    for protocol, first in (("HTTP", 28000), ("GRPC", 29000)):
        settings[f"DIRECT_INGRESS_MIN_{protocol}_PORT"] = first
        settings[f"DIRECT_INGRESS_MAX_{protocol}_PORT"] = first + 999
    return {f"RAY_SERVE_{name}": str(value) for name, value in settings.items()}
