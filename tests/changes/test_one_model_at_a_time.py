"""One story, told in order. Its last test ends the cluster."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from tests.changes.conftest import INTENT, QUESTION, copy_of_intent, label
from tests.fixtures.cluster import model_application, models_of, wait_until
from tests.fixtures.steady_load import SteadyLoad

LOST = "lost_or_stolen_card"
STORY = {"model": "gpt2", "prompt": "Once upon a time", "temperature": 0, "ignore_eos": True}


def remove(cluster, name):
    applications = cluster.config["applications"]
    applications[:] = [one for one in applications if one["name"] != name]


def plan_in(result):
    return re.findall(r"^(\w+) +([\w()]+)(?::|$)", result.stdout, re.MULTILINE)


def pids(cluster, *models):
    ingresses = [process.pid for process in cluster.named(":_ingress")]
    return ingresses, *map(cluster.replica_pids, models)


def story(cluster, tokens):
    return "".join(cluster.completion_stream(**STORY, max_tokens=tokens))


def test_a_model_is_added_one_changed_one_broken_and_one_removed_under_load(cluster):
    untouched = pids(cluster, "intent", "gpt2", "broken")
    expected = cluster.post("/v1/completions", **STORY, max_tokens=40)["choices"][0]["text"]
    copy_of_intent(cluster.folder / "new", label_prefix="new:")
    # A replica could fall back to version 1, but that is not the change that was asked for.
    copy_of_intent(cluster.folder / "mended/1", label_prefix="older:")
    copy_of_intent(cluster.folder / "mended/2", label_prefix="mended:")
    (cluster.folder / "mended/2/banking77-0000.params").write_bytes(b"cut short")
    models = models_of(cluster.config)
    models["changed"]["source"], models["broken"]["source"] = "new", "mended"
    remove(cluster, "removed")
    cluster.config["applications"].append(model_application("added", dict(INTENT)))

    with ExitStack() as running:
        asks = {name: partial(label, cluster, name) for name in ("intent", "changed", "broken")}
        asks |= {"gpt2": partial(story, cluster, 40), "serve": cluster.applications}
        loads = {n: running.enter_context(SteadyLoad(ask, 1, 0.2)) for n, ask in asks.items()}
        result = cluster.deploy()
        for load in loads.values():
            load.wait_for_more(2)

    assert plan_in(result) == [
        ("change", "changed"),
        ("change", "broken"),
        ("add", "added"),
        ("remove", "removed"),
    ]
    assert result.returncode == 1
    assert re.fullmatch(r"broken failed, and answers as before: .*0000\.params.*\n", result.stderr)
    assert [load.failures for load in loads.values()] == [[]] * len(loads)
    assert set(loads["intent"].answers) == set(loads["broken"].answers) == {LOST}
    assert list(dict.fromkeys(loads["changed"].answers)) == [LOST, f"new:{LOST}"]
    assert set(loads["gpt2"].answers) == {expected}
    assert pids(cluster, "intent", "gpt2", "broken") == untouched

    since = [verdicts["broken"] for verdicts in loads["serve"].answers if "added" in verdicts]
    assert list(dict.fromkeys(since)) == ["DEPLOYING", "DEPLOY_FAILED"]
    broken = wait_until(
        lambda: (b := cluster.status()["broken"])["change"]["state"] == "failed" and b
    )
    assert (broken["state"], "0000.params" in broken["error"]) == ("ready", True)
    assert cluster.metric("change_state", model="broken", state="failed") == 1
    assert cluster.http.get("/readyz").status_code == 200


def test_every_route_has_followed_the_change(cluster):
    names = {"intent", "changed", "broken", "gpt2", "added"}
    document = cluster.http.get("/openapi.json").json()
    assert set(cluster.status()) == names
    assert {model["id"] for model in cluster.http.get("/v1/models").json()["data"]} == names
    assert (
        set(document["components"]["schemas"]["ClassifyRequest"]["properties"]["model"]["enum"])
        == names
    )
    assert label(cluster, "added") == LOST
    assert cluster.http.get("/v2/models/added/ready").status_code == 200
    assert cluster.post("/v1/pipelines/p", text=QUESTION) == {"label": f"new:{LOST}"}
    wait_until(lambda: cluster.metric("batch_size_count", model="added"), 20)
    for path in ("/v1/models/removed", "/v2/models/removed"):
        assert cluster.http.get(path).status_code == 404
    assert 'open_requests{model="removed"' not in cluster.http.get("/metrics").text


def test_the_same_config_takes_over_once_its_files_are_mended(cluster):
    weights = "banking77-0000.params"
    (cluster.folder / "mended/2" / weights).write_bytes(
        (cluster.folder / "new" / weights).read_bytes()
    )
    result = cluster.deploy()
    assert (result.returncode, plan_in(result)) == (0, [("retry", "broken")]), result.stderr
    assert label(cluster, "broken") == f"mended:{LOST}"

    before = pids(cluster, *models_of(cluster.config))
    result = cluster.deploy()
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, "Nothing changes.")
    assert pids(cluster, *models_of(cluster.config)) == before
    assert set(cluster.applications().values()) == {"RUNNING"}


@pytest.mark.long
def test_mistakes_that_only_serve_deploy_lets_through_harm_nothing(cluster):
    """It may run without the earlier steps, which change two of the answers."""
    follows_them = "added" in models_of(cluster.config)
    own, piped = (f"mended:{LOST}", f"new:{LOST}") if follows_them else (LOST, LOST)
    before = pids(cluster, "intent", "broken")
    applications = {one["name"]: one for one in cluster.config["applications"]}
    step = applications["modelyard"]["args"]["pipelines"]["p"]["steps"]["s"]
    applications["broken"]["import_path"], step["model"] = "modelyrd.app:model", "chnged"
    models_of(cluster.config)["intent"]["type"] = "mxnt"
    cluster.config["applications"].append(model_application("typo", {**INTENT, "epok": 1}))
    assert "did you mean 'mxnet'?" in cluster.deploy().stderr
    assert "typo" not in cluster.applications()

    mistyped = ("intent", "typo", "broken")
    with SteadyLoad(lambda: (label(cluster, "intent"), label(cluster, "broken")), 1, 0.2) as load:
        cluster.serve("deploy", "serve_config.yaml")
        wait_until(lambda: all(cluster.status().get(n, {}).get("error") for n in mistyped))
        wait_until(lambda: cluster.applications()["modelyard"] == "DEPLOY_FAILED")
    assert "modelyrd" in cluster.status()["broken"]["error"]
    assert cluster.post("/v1/pipelines/p", text=QUESTION) == {"label": piped}
    intent, typo = cluster.status()["intent"], cluster.status()["typo"]
    assert (intent["type"], intent["state"], intent["change"]["state"]) == (
        "mxnet",
        "ready",
        "failed",
    )
    assert "did you mean 'mxnet'?" in intent["error"]
    assert (typo["state"], typo["error"]) == (
        "failed",
        "args.epok: unknown key; did you mean 'epoch'?",
    )
    refusal = cluster.http.post("/v1/classify", json={"model": "typo", "input": "a"})
    assert (refusal.status_code, "epok" in refusal.text) == (503, True)
    assert (load.failures, set(load.answers)) == ([], {(LOST, own)})
    assert pids(cluster, "intent", "broken") == before
    applications["broken"]["import_path"] = "modelyard.app:model"
    models_of(cluster.config)["intent"]["type"] = "mxnet"
    remove(cluster, "typo")


def test_a_pipeline_turns_to_another_model_before_its_old_one_is_removed(cluster):
    cluster.config["applications"][0]["args"]["pipelines"]["p"]["steps"]["s"]["model"] = "added"
    remove(cluster, "changed")
    with SteadyLoad(
        lambda: cluster.post("/v1/pipelines/p", text=QUESTION)["label"], 1, 0.2
    ) as load:
        result = cluster.deploy()
        load.wait_for_more(2)
    assert result.returncode == 0, result.stderr
    assert (load.failures, list(dict.fromkeys(load.answers))) == ([], [f"new:{LOST}", LOST])
    assert "changed" not in cluster.status()


def test_a_removed_model_finishes_even_the_requests_that_its_replica_had_no_room_for(cluster):
    """Its replica takes 16 calls. Stopped, it keeps them all open until the model is removed."""
    expected = story(cluster, 8)
    (replica,) = cluster.named(":gpt2:")
    remove(cluster, "gpt2")
    with ThreadPoolExecutor(30) as pool:
        replica.suspend()
        try:
            streams = [pool.submit(story, cluster, 8) for _ in range(30)]
            wait_until(lambda: cluster.metric("open_requests", model="gpt2") == 30, 20)
            cluster.serve("deploy", "serve_config.yaml")
            wait_until(lambda: "gpt2" not in cluster.status(), 20)
            assert cluster.http.post("/v1/completions", json=STORY).status_code == 404
        finally:
            replica.resume()
        assert [stream.result() for stream in streams] == [expected] * 30
    wait_until(lambda: "gpt2" not in cluster.applications())


def test_a_name_can_come_back_as_another_model_and_ctrl_c_lets_its_request_finish(cluster):
    cluster.config["applications"].append(model_application("gpt2", {**INTENT, "min_replicas": 0}))
    result = cluster.deploy()
    assert result.returncode == 0, result.stderr
    assert "gpt2  sleeping, so not loaded until its first request" in result.stdout

    with ThreadPoolExecutor() as pool:
        waking = pool.submit(label, cluster, "gpt2")
        wait_until(lambda: cluster.metric("open_requests", model="gpt2"))
        cluster.process.send_signal(signal.SIGINT)
        wait_until(lambda: "is stopping" in cluster.http.get("/readyz").text, 20)
        assert waking.result() == LOST
    assert cluster.process.wait(60) == 0
