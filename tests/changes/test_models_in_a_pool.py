"""A pool, from its deploy to its removal. tests/hosting/pool has its logic, without Ray."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from modelyard.cli.main import app
from tests.changes.conftest import KEY, label
from tests.fixtures.cluster import wait_until
from tests.fixtures.tflite_models import half_plus_two_tflite


@pytest.fixture(scope="module")
def pool(cluster):
    folder = cluster.folder / "pooled"
    for model in ("a", "b/7", "intent"):
        shutil.copytree(half_plus_two_tflite(), folder / model)
    (folder / "intent").rename(folder / ".intent")
    keys = {"source": "pooled", "max_memory": "256MiB", "poll_seconds": 0.2, "min_replicas": 2}
    application = {"name": "small", "route_prefix": None, "import_path": "modelyard.app:pool"}
    cluster.config["applications"].append(application | {"args": keys})
    try:
        deployed = cluster.deploy()
        assert deployed.returncode == 0, deployed.stdout + deployed.stderr
        assert "add      pool:small" in deployed.stdout
        yield folder
    finally:
        cluster.config["applications"].pop()
        cluster.serve("deploy", "serve_config.yaml")
        wait_until(lambda: not {"small", "a"} & {*cluster.applications(), *cluster.status()})


def predict(cluster, model):
    return cluster.post(f"/v1/models/{model}:predict", instances=[[4.0]])["predictions"]


def test_its_models_are_listed_and_ready_without_being_loaded(cluster, pool):
    assert {"a", "b"} < {card["id"] for card in cluster.http.get("/v1/models").json()["data"]}
    assert cluster.http.get("/v2/models/b/versions/7/ready").status_code == 200
    assert cluster.http.get("/readyz").status_code == 200
    assert cluster.metric("model_state", model="a", state="sleeping") == 1
    status = cluster.http.get("/v1/status").json()
    wanted = {"type": "tflite", "state": "sleeping", "pool": "small"}
    assert wanted.items() <= status["models"]["a"].items()
    wanted = {"state": "ready", "models": 2, "loaded": 0, "max_memory": 2**28}
    assert wanted.items() <= status["pools"]["small"].items()


def test_many_requests_load_a_model_once_in_one_of_the_replicas(cluster, pool):
    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(lambda model: predict(cluster, model), "ab" * 32))
    assert answers == [[[4.0]]] * 64
    wait_until(lambda: cluster.replica_pids("a") and cluster.replica_pids("b"))
    assert [len(cluster.status()[model]["replicas"]) for model in "ab"] == [1, 1]
    assert cluster.status()["b"]["versions"] == [7]
    wait_until(lambda: cluster.metric("pool_load_seconds_count", pool="small") == 2)
    wait_until(lambda: cluster.metric("batch_size_sum", model="pool:small") == 64)
    assert cluster.metric("requests_total", model="a") == 32
    shown = CliRunner().invoke(
        app, ["status", "--url", cluster.url], env={"MODELYARD_API_KEY": KEY}
    )
    assert "ready, 2 of 2 loaded" in shown.stdout


def test_a_killed_worker_costs_no_request_and_no_replica(cluster, pool):
    def pool_status():
        return cluster.http.get("/v1/status").json()["pools"]["small"]

    predict(cluster, "a")
    replicas = {one["pid"] for one in pool_status()["replicas"]}
    os.kill(wait_until(lambda: cluster.replica_pids("a"))[0], signal.SIGKILL)
    assert predict(cluster, "a") == [[4.0]]
    assert "SIGKILL" in wait_until(lambda: pool_status()["warnings"])[0]
    assert {one["pid"] for one in pool_status()["replicas"]} == replicas


def test_subfolders_come_and_go_with_no_deploy_and_take_no_other_model_s_name(cluster, pool):
    shutil.copytree(half_plus_two_tflite(), pool / "new")
    (pool / ".intent").rename(pool / "intent")
    shutil.rmtree(pool / "b")
    wait_until(lambda: cluster.status().keys() & {"new", "b"} == {"new"})
    assert predict(cluster, "new") == [[4.0]]
    assert cluster.http.post("/v1/models/b:predict", json={"instances": [1]}).status_code == 404
    wait_until(lambda: "'intent' is given twice" in cluster.http.get("/v1/status").text)
    assert label(cluster, "intent") == "lost_or_stolen_card"
