"""What plain `serve run` gets from `controller_options`, and the short path for hot routes."""

import json
import os
import re
import signal
import socket
import stat
from uuid import UUID

import httpx
import psutil
import pytest

from tests.changes.conftest import KEY, QUESTION, label
from tests.fixtures.cluster import wait_until
from tests.fixtures.server_timing import entries_of

# Serve reads this header, so a request that has it goes Serve's own way.
LONG_WAY = {"X-Request-Timeout-Seconds": "300"}
ROW = {"name": "data", "datatype": "FP32", "shape": [1, 20], "data": [1] * 20}


def haproxy(cluster):
    """The newest. One that a reload has replaced may still finish its requests."""
    running = (p for p in cluster.named("bin/haproxy") if p.status() != psutil.STATUS_ZOMBIE)
    return max(running, key=psutil.Process.create_time)


def listening(process):
    return [c.laddr.port for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN]


def test_haproxy_has_the_port_and_nothing_is_lost(cluster):
    assert cluster.port in listening(haproxy(cluster))
    assert cluster.http.get("/v1/status").json()["warnings"] == []


def test_haproxys_admin_socket_is_in_a_private_folder(cluster):
    (admin,) = cluster.ray_folder.glob("ray/session_latest/haproxy/*/admin")
    assert admin.is_socket()
    assert stat.S_IMODE(admin.parents[1].stat().st_mode) == 0o700


def test_the_proxy_the_ingress_and_the_replicas_do_not_interrupt_each_other(cluster):
    threads = [
        t.id for p in (haproxy(cluster), *cluster.named("ServeReplica")) for t in p.threads()
    ]
    assert {os.sched_getscheduler(thread) for thread in threads} == {os.SCHED_BATCH}


def test_every_port_beyond_loopback_is_announced(cluster):
    def unannounced():
        lists = re.findall(r"beyond loopback on ports ([\d, ]+)\.", cluster.log)
        return cluster.exposed_ports() - {int(port) for one in lists for port in one.split(", ")}

    assert cluster.exposed_ports()
    wait_until(lambda: not unannounced(), 30, "An announcement of every port")


def test_a_models_application_opens_no_port_for_clients(cluster):
    (replica,) = cluster.replica_pids("intent")
    # Ray's own for a worker, and Serve's for calls between deployments.
    assert len(listening(psutil.Process(replica))) == 2


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/v1/classify", {"model": "intent", "input": QUESTION}, {}, 200),
        ("/v2/models/intent/infer", {"inputs": [ROW]}, {}, 200),
        ("/v2/models/intent/versions/1/infer", {"inputs": [ROW]}, {}, 200),
        ("/v1/models/intent:predict", {"instances": [[1] * 20]}, {}, 200),
        ("/v1/score", {"model": "gpt2", "inputs": ["a"], "targets": [" b"]}, {}, 200),
        ("/v1/classify", {"model": "intent"}, {}, 400),
        ("/v1/classify", b"{", {}, 400),
        ("/v1/classify", b"{}", {"Content-Encoding": "br"}, 400),
        ("/v1/embeddings", {"model": "gpt2", "input": "a"}, {}, 400),
        ("/v1/classify", {}, {"Authorization": "Bearer wrong"}, 401),
        ("/v1/embeddings", {}, {"Authorization": "Bearer wrong"}, 401),
        ("/v2/models/nothing/infer", {"inputs": [ROW]}, {}, 404),
        ("/v2/models/intent/versions/2/infer", {"inputs": [ROW]}, {}, 404),
        ("/v2/models/a/b/infer", {}, {}, 404),
        pytest.param("/v1/classify", b" " * 100_001, {}, 413, id="large"),
        pytest.param("/v1/classify", b"[" * 40, {}, 413, id="deep"),
    ],
)
def test_the_short_path_answers_as_serves_own_way_does(cluster, path, body, headers, status):
    content = body if isinstance(body, bytes) else json.dumps(body)

    def answer(way):
        sent = {**headers, **way, "X-Request-ID": "mine"}
        response = cluster.http.post(path, content=content, headers=sent)
        varying = {"date": None, "server-timing": list(entries_of(response))}
        return response.status_code, response.content, {**response.headers, **varying}

    assert answer({}) == answer(LONG_WAY)
    assert answer({})[0] == status


@pytest.mark.parametrize("way", [{}, LONG_WAY], ids=["short", "long"])
def test_either_way_continues_the_callers_trace_and_counts_a_refusal(cluster, way):
    trace, request = cluster.collector.new_trace(), {"model": "intent", "input": QUESTION}
    response = cluster.http.post("/v1/classify", json=request, headers=way | trace.headers)
    root = trace.wait_for("POST /v1/classify")
    assert root.attributes["modelyard.request_id"] == response.headers["X-Request-ID"]
    (call,) = root.children
    (pid,) = cluster.replica_pids("intent")
    assert call.attributes["modelyard.replica"].endswith(f":{pid}")
    assert [one.name for one in call.children] == ["queue", "preprocess", "compute", "postprocess"]
    assert call.children[2].ms == pytest.approx(entries_of(response)["compute"], abs=0.01)

    labels = {"model": "intent", "operation": "classify", "kind": "InvalidRequest"}
    before = cluster.metric("errors_total", **labels)
    cluster.http.post("/v1/classify", json=request | {"top_k": 0}, headers=way)
    assert cluster.metric("errors_total", **labels) == before + 1


def test_a_hot_route_goes_around_serve(cluster):
    """Serve alone reads this header, and fails on a value that is not UTF-8."""
    request = {"json": {"model": "intent", "input": QUESTION}}
    unreadable = {"X-Session-ID": b"\xff"}
    assert cluster.http.post("/v1/classify", **request, headers=unreadable).status_code == 200
    refused = cluster.http.post("/v1/classify", **request, headers=unreadable | LONG_WAY)
    assert refused.status_code == 500


def test_a_failure_is_counted_and_logged_with_its_requests_id(cluster):
    before = cluster.metric("errors_total", model="gpt2", kind="InvalidRequest")
    response = cluster.http.post("/v1/embeddings", json={"model": "gpt2", "input": "a"})
    request_id = response.headers["X-Request-ID"]
    assert (UUID(request_id).version, str(UUID(request_id))) == (4, request_id)
    assert cluster.metric("errors_total", model="gpt2", kind="InvalidRequest") == before + 1
    wait_until(lambda: re.search(f"{request_id}.* embed on gpt2 failed", cluster.log), 20)


@pytest.mark.parametrize("body_is_late", [False, True])
def test_a_client_that_leaves_frees_its_queue_place(cluster, body_is_late):
    (replica,) = cluster.replica_pids("intent")
    body = json.dumps({"model": "intent", "input": QUESTION})
    head = f"POST /v1/classify HTTP/1.1\r\nHost: a\r\nX-API-Key: {KEY}\r\n"
    os.kill(replica, signal.SIGSTOP)
    try:
        with socket.create_connection(("127.0.0.1", cluster.port)) as client:
            head += f"Content-Length: {len(body)}\r\n"
            if body_is_late:  # HAProxy would then splice it, were that on.
                client.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
                assert client.recv(100).startswith(b"HTTP/1.1 100")
            client.sendall((body if body_is_late else f"{head}\r\n{body}").encode())
            wait_until(lambda: cluster.metric("open_requests", model="intent") == 1, 10)
        wait_until(lambda: cluster.metric("open_requests", model="intent") == 0, 10)
    finally:
        os.kill(replica, signal.SIGCONT)
    assert label(cluster, "intent") == "lost_or_stolen_card"


@pytest.mark.parametrize("with_its_actor", [False, True])
def test_a_killed_haproxy_comes_back_with_its_routes(cluster, with_its_actor):
    (actor,) = cluster.named("SupervisedHAProxy")
    victims = [*([actor] if with_its_actor else []), *cluster.named("bin/haproxy")]
    for victim in victims:
        victim.kill()
    statuses = []

    def answers():
        try:
            statuses.append(httpx.get(f"{cluster.url}/healthz", trust_env=False).status_code)
        except httpx.TransportError:
            return False
        return statuses[-1] == 200

    wait_until(answers, 60, every_seconds=0.01)
    assert statuses == [200]
    # It is quick because Serve's three health checks and a new actor are not waited for.
    assert actor.is_running() != with_its_actor
    assert label(cluster, "intent") == "lost_or_stolen_card"
