"""What the user of `modelyard up` and `status` sees. The last test ends the package's cluster."""

import json
import os
import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
from typer.testing import CliRunner

from modelyard.cli.main import app
from tests.fixtures.cluster import wait_until


def steps(cluster, model):
    return re.findall(rf"^ *\d+ s  {model} +(.*)", cluster.log, re.MULTILINE)


def status(cluster, *options, key):
    arguments = ["status", "--url", cluster.url, *options]
    return CliRunner().invoke(app, arguments, env={"MODELYARD_API_KEY": key})


def test_each_models_progress_comes_before_the_address(cluster):
    assert steps(cluster, "intent")[-1] == "ready on cpu"
    assert steps(cluster, "t5") == ["sleeping until its first request"]
    assert cluster.log.index(f"will be at {cluster.url}/") < cluster.log.index("ready on cpu")
    assert cluster.log.index("ready on cpu") < cluster.log.index(f"Serving at {cluster.url}/")


def test_an_unreachable_hub_is_one_line_with_the_remedy(cluster):
    (failure,) = [step for step in steps(cluster, "use") if step.startswith("failed")]
    assert "Connection refused" in failure
    assert "MODELYARD_TFHUB_URL" in failure
    assert "Traceback" not in cluster.log


def test_the_suggested_request_works(cluster):
    _, url, _, header, _, body = shlex.split(re.search("curl .*", cluster.log)[0])
    assert header == "Authorization: Bearer $KEY"
    answer = cluster.http.post(url, content=body).json()
    assert answer["results"][0][0]["label"] == "card_arrival"


def test_status_shows_each_model_and_exits_with_3_for_a_failed_one(cluster):
    table = status(cluster, key=cluster.key)
    assert table.exit_code == 3
    assert re.search(r"^intent +mxnet +ready +1/1 +1 +cpu", table.stdout, re.MULTILINE)
    models = json.loads(status(cluster, "--json", key=cluster.key).stdout)["models"]
    assert models["t5"]["state"] == "sleeping"


def test_status_says_where_the_key_goes(cluster):
    result = status(cluster, key="a-wrong-key")
    assert result.exit_code == 1
    assert result.stderr == "The cluster needs a valid key: put one in MODELYARD_API_KEY.\n"


def test_the_proxy_and_the_replicas_do_not_interrupt_each_other(cluster):
    proxies = [process.pid for process in cluster.processes() if process.name() == "haproxy"]
    replicas = cluster.replica_pids("intent")
    assert proxies
    assert replicas
    assert {os.sched_getscheduler(pid) for pid in [*proxies, *replicas]} == {os.SCHED_BATCH}


def test_a_stop_refuses_new_requests_ends_each_open_one_and_leaves_no_process(cluster):
    # By its environment, so that a process which has left the family tree is found too.
    def survivors():
        everyone = psutil.process_iter(["environ", "status"])
        mark = ("RAY_TMPDIR", str(cluster.ray_folder))
        return [one for one in everyone if mark in (one.info["environ"] or {}).items()]

    def last_event():
        endless = {"prompt": ["Once"] * 8, "n": 64, "max_tokens": 1000, "ignore_eos": True}
        request = {"model": "gpt2", "stream": True, **endless}
        with cluster.http.stream("POST", "/v1/completions", json=request) as stream:
            *_, last = filter(None, stream.iter_lines())
        return json.loads(last.removeprefix("data: "))

    question = {"model": "asleep", "input": "I lost my card"}
    with ThreadPoolExecutor() as pool:
        streaming = pool.submit(last_event)
        wait_until(lambda: cluster.metric("open_requests", model="gpt2"))
        answer = pool.submit(cluster.post, "/v1/classify", **question)
        wait_until(lambda: cluster.metric("open_requests", model="asleep"))
        processes = cluster.processes()
        assert len(survivors()) > 3
        cluster.process.send_signal(signal.SIGTERM)

        wait_until(lambda: "is stopping" in cluster.http.get("/readyz").text, 20)
        assert cluster.http.get("/readyz").status_code == 503
        assert cluster.http.get("/v2/models/intent/ready").status_code == 503
        refusal = cluster.http.post("/v1/classify", json={**question, "model": "intent"})
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "5")

        assert answer.result()["results"][0][0]["label"] == "lost_or_stolen_card"
        assert "stopped before this request had ended" in streaming.result()["error"]["message"]
    assert cluster.process.wait(60) == 0
    assert [one for one in processes if one.is_running()] == survivors() == []
