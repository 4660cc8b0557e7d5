import json
import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from tests.faults.conftest import GPT2
from tests.fixtures.cluster import wait_until
from tests.fixtures.steady_load import SteadyLoad

STORY = {"model": "gpt2", "prompt": "Once upon a time", "temperature": 0, "ignore_eos": True}


def classifying(cluster, model="intent"):
    def ask():
        answer = cluster.post("/v1/classify", model=model, input="I lost my card")
        return answer["results"][0][0]["label"]

    return SteadyLoad(ask, threads=2, pause_seconds=0.2)


def open_streams(cluster, count, body_bytes_sent=None):
    """Sockets that ask for a long stream, and read nothing."""
    body = json.dumps({**STORY, "max_tokens": 1000, "stream": True})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    clients = [socket.create_connection(("127.0.0.1", cluster.port)) for _ in range(count)]
    for client in clients:
        client.sendall((head + body[:body_bytes_sent]).encode())
    return clients


def assert_all_answered(load):
    assert load.failures == []
    assert set(load.answers) == {"lost_or_stolen_card"}


def test_serve_deploy_on_a_running_ray_gets_haproxy_and_no_warning(cluster):
    assert cluster.named("bin/haproxy")
    assert cluster.http.get("/v1/status").json()["warnings"] == []


def test_a_model_that_no_node_can_hold_says_so(cluster):
    status = cluster.status()["too_large"]
    assert status["state"] == "unschedulable"
    assert "2 GPUs" in status["error"]


def test_every_ingress_replica_reports_the_whole_clusters_requests(cluster):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: cluster.post("/v1/classify", model="intent", input="a"), range(60)))

    def counts():
        return {cluster.metric("requests_total", model="intent") for _ in range(6)}

    wait_until(lambda: counts() == {60}, 20)
    lines = cluster.http.get("/metrics").text.splitlines()
    assert sum(line.startswith("modelyard_requests_total{") for line in lines) == 2


def test_overload_gets_429s_while_other_models_answer_and_then_passes(cluster):
    def ask(_):
        response = http.post("/v1/completions", json={**STORY, "max_tokens": 12})
        return response.status_code, response.headers.get("Retry-After")

    limits = httpx.Limits(max_connections=None)
    with (
        httpx.Client(base_url=cluster.url, timeout=200, limits=limits, trust_env=False) as http,
        classifying(cluster) as load,
        ThreadPoolExecutor(160) as pool,
    ):
        assert Counter(pool.map(ask, range(160))).keys() == {(200, None), (429, "1")}
        assert ask(0) == (200, None)
    assert_all_answered(load)


def test_clients_that_stall_or_leave_hold_no_queue_place(cluster):
    clients = open_streams(cluster, 10) + open_streams(cluster, 10, body_bytes_sent=10)
    wait_until(lambda: cluster.metric("open_requests", model="gpt2") == 10, 30)
    for client in clients:
        client.close()
    wait_until(lambda: cluster.metric("open_requests", model="gpt2") == 0, 30)


def test_killing_the_only_replicas_fails_no_request_and_breaks_no_stream(cluster):
    request = {**STORY, "max_tokens": 60, "echo": True}
    unbroken = cluster.post("/v1/completions", **request)["choices"][0]["text"]
    victims = cluster.replica_pids("gpt2") + cluster.replica_pids("intent")
    (mxnet,) = psutil.Process(victims[1]).children()
    texts = []
    with (
        classifying(cluster) as load,
        cluster.http.stream("POST", "/v1/completions", json={**request, "stream": True}) as stream,
    ):
        for line in stream.iter_lines():
            if line.startswith("data: {"):
                texts.append(json.loads(line.removeprefix("data: "))["choices"][0]["text"])
                while len(texts) == 3 and victims:
                    os.kill(victims.pop(), signal.SIGKILL)
        load.wait_for_more()
    assert "".join(texts) == unbroken
    assert_all_answered(load)
    assert not mxnet.is_running() or mxnet.status() == psutil.STATUS_ZOMBIE
    wait_until(lambda: cluster.metric("retries_total", model="gpt2") >= 1, 20)


@pytest.mark.long
def test_a_hung_engine_is_replaced_and_its_request_is_answered(cluster):
    before = cluster.replica_pids("gpt2")
    hang = [sys.executable, "-m", "tests.faults.hang_engine", cluster.ray_address]
    subprocess.run(hang, env=cluster.env, check=True, timeout=120)
    assert cluster.post("/v1/completions", **STORY)["usage"]["completion_tokens"] == 16
    assert cluster.replica_pids("gpt2") != before


def test_deploying_models_added_changed_broken_and_removed_fails_no_request(cluster):
    """All in `args.models`, so that every deployment restarts."""
    kept = cluster.replica_pids("kept")
    old = {process.pid for process in cluster.named("ServeReplica")} - {*kept}
    models = cluster.args["models"]
    del models["too_large"]
    models["gpt2"] = {**GPT2, "min_replicas": 0, "max_replicas": 2, "idle_seconds": 1}
    models["kept"] = {**models["kept"], "source": "/no/such/model"}
    small = {"type": "bert", "source": "hf://sentence-transformers/all-MiniLM-L6-v2", "cpus": 0.1}
    models["on_gpu"] = {**small, "gpus": 0.4, "min_replicas": 0, "max_batch_size": 32}
    del cluster.args["ingress"], cluster.args["limits"]
    verdicts = set()

    def has_ended():
        verdicts.add(verdict := cluster.applications()["modelyard"])
        restarted = not old & {process.pid for process in cluster.named("ServeReplica")}
        return restarted and verdict == "DEPLOY_FAILED"

    with classifying(cluster) as load, classifying(cluster, "kept") as kept_load:
        cluster.serve("deploy", "serve_config.yaml")
        wait_until(has_ended, 240)
        load.wait_for_more()
    assert_all_answered(load)
    assert_all_answered(kept_load)
    assert "RUNNING" not in verdicts
    assert cluster.replica_pids("kept") == kept
    assert cluster.status().keys() == models.keys()
    status = wait_until(
        lambda: (s := cluster.status()["kept"])["change"]["state"] == "failed" and s
    )
    assert (status["state"], "/no/such/model" in status["error"]) == ("ready", True)


def test_a_model_scales_from_zero_and_back_after_streams_and_cancelled_streams(cluster):
    def replicas():
        return len(cluster.status()["gpt2"]["replicas"])

    wait_until(lambda: replicas() == 0)
    waking = cluster.http.post("/v1/completions", json={**STORY, "stream": True})
    assert waking.text.endswith("data: [DONE]\n\n")
    clients = open_streams(cluster, 64)
    wait_until(lambda: replicas() == 2)
    for client in clients:
        client.close()
    wait_until(lambda: cluster.status()["gpt2"]["state"] == "sleeping")


def test_a_replica_lands_on_the_gpus_node_and_says_if_it_cannot_use_the_gpu(cluster):
    cluster.post("/v1/embeddings", model="on_gpu", input="a")
    status = cluster.status()["on_gpu"]
    assert status["replicas"][0]["device"] == "cpu"
    assert "was given a GPU but runs on the CPU" in status["error"]
    assert "GPU,1" in " ".join(raylet_of(status["replicas"][0]["pid"]).cmdline())


def test_requests_that_share_a_few_handle_calls_still_add_a_replica(cluster):
    def ask():
        answer = cluster.post("/v1/embeddings", model="on_gpu", input="a long text " * 40)
        return len(answer["data"][0]["embedding"])

    with SteadyLoad(ask, threads=90, pause_seconds=0) as load:
        wait_until(lambda: len(cluster.status()["on_gpu"]["replicas"]) == 2)
    assert load.failures == []
    assert set(load.answers) == {384}


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def raylet_of(pid):
    return next(parent for parent in psutil.Process(pid).parents() if parent.name() == "raylet")


def test_a_worker_node_that_vanishes_or_losing_the_controller_fails_no_request(cluster):
    (replica,) = cluster.replica_pids("intent")
    raylet = raylet_of(replica)
    with ExitStack() as ending, classifying(cluster) as load:
        (controller,) = cluster.named("ServeController")
        controller.kill()
        wait_until(lambda: cluster.named("ServeController"))
        load.wait_for_more()
        # A machine that vanishes closes no connection: calls to it just get no answer.
        frozen = [psutil.Process(replica), *psutil.Process(replica).children()]
        # Linux hangs up on a stopped process once none in its group has a parent outside it.
        anchor = subprocess.Popen(["sleep", "600"], process_group=os.getpgid(replica))
        ending.enter_context(anchor)
        ending.callback(kill_all, [*frozen, anchor])
        frozen[0].suspend()
        kill_all({raylet, *raylet.children(recursive=True)} - {*frozen})
        wait_until(lambda: cluster.replica_pids("intent") not in ([], [replica]), 200)
        load.wait_for_more()
        assert frozen[0].status() == psutil.STATUS_STOPPED
    assert_all_answered(load)
