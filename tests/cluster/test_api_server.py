"""Every manifest, judged by a real kube-apiserver. There is no kubelet, so no pod runs."""

import json
import subprocess
from functools import partial

import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.fixtures.cluster import free_port, wait_until
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.programs import program, running
from tests.fixtures.public_data import public_data

MANIFESTS = REPOSITORY / "cluster/kubernetes"
OVERLAYS = ["base", "job", *(f"overlays/{path.name}" for path in MANIFESTS.glob("overlays/*"))]
TOKEN = "a-token-for-tests"


def run_kubectl(*arguments, given=None):
    return subprocess.run(
        [program("kubectl"), *arguments], input=given, capture_output=True, text=True, timeout=120
    )


def succeeded(result):
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    return result.stdout


def built(overlay):
    return list(yaml.safe_load_all(succeeded(run_kubectl("kustomize", MANIFESTS / overlay))))


def dry_run(kubectl, objects):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", given=listed)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    (folder / "accounts.key").write_bytes(pem)
    (folder / "tokens.csv").write_text(f"{TOKEN},tests,tests,system:masters\n")
    (folder / "config").touch()
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    url = f"https://127.0.0.1:{port}"
    etcd = [
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--unsafe-no-fsync",
    ]
    server = [
        f"--etcd-servers={store}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        f"--service-account-issuer={url}",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--disable-admission-plugins=ServiceAccount",  # No controller is here to make one.
    ]
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with (
        running(folder, "etcd", *etcd, ready_url=f"{store}/health"),
        running(folder, "kube-apiserver", *server, ready_url=f"{url}/readyz", headers=headers),
    ):
        kubectl = partial(
            run_kubectl,
            f"--kubeconfig={folder}/config",
            f"--cache-dir={folder}/cache",
            f"--server={url}",
            f"--certificate-authority={folder}/apiserver.crt",
            f"--token={TOKEN}",
        )
        level = "pod-security.kubernetes.io/enforce=restricted"
        succeeded(kubectl("label", "namespace", "default", level))
        yield kubectl


@pytest.fixture(scope="module")
def with_kuberay(kubectl):
    for kind in ("rayservices", "rayjobs"):
        definition = public_data(f"kuberay/ray.io_{kind}.yaml")
        created = kubectl("create", "--validate=false", "-f", definition)
        assert created.returncode == 0, created.stderr
    listed = partial(kubectl, "get", "rayservices,rayjobs")
    wait_until(lambda: listed().returncode == 0, what="Serving KubeRay's kinds")
    return kubectl


@pytest.fixture(scope="module")
def objects():
    return [item for overlay in sorted(OVERLAYS) for item in built(overlay)]


def pods_in(value):
    if isinstance(value, dict) and "containers" in value.get("spec", {}):
        metadata = {**value["metadata"], "name": "pod"}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": value["spec"]}
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from pods_in(child)


def is_rays(item):
    return item["apiVersion"] == "ray.io/v1"


def test_kubernetes_own_kinds_are_accepted(kubectl, objects):
    own = [item for item in objects if not is_rays(item)]
    assert len(succeeded(dry_run(kubectl, own)).splitlines()) == len(own) > 0


def test_ray_pods_are_valid_and_meet_the_restricted_standard(kubectl, objects):
    """A CRD checks only a template's types. The rest would fail when KubeRay made the pod."""
    pods = list(pods_in([item for item in objects if is_rays(item)]))
    assert len(succeeded(dry_run(kubectl, pods)).splitlines()) == len(pods) > 0
    as_root = {**pods[0], "spec": {**pods[0]["spec"], "securityContext": {}}}
    assert "violates PodSecurity" in dry_run(kubectl, [as_root]).stderr


def test_kuberays_definitions_accept_the_services_and_the_job(with_kuberay, objects):
    rays = [item for item in objects if is_rays(item)]
    assert len(succeeded(dry_run(with_kuberay, rays)).splitlines()) == len(OVERLAYS)


def test_a_misspelt_field_would_be_refused(with_kuberay, objects):
    misspelt = json.dumps(next(filter(is_rays, objects))).replace("authOptions", "authOption")
    assert "unknown field" in dry_run(with_kuberay, [json.loads(misspelt)]).stderr


def test_the_network_policy_covers_every_pod_and_opens_only_the_ports_with_keys(objects):
    policy = next(item["spec"] for item in objects if item["kind"] == "NetworkPolicy")
    for pod in pods_in(objects):
        assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    (public,) = (rule for rule in policy["ingress"] if "from" not in rule)
    assert [entry["port"] for entry in public["ports"]] == [8000, 8500]
