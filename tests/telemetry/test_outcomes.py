"""Each request is counted once, and only a success counts towards `success_seconds`."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from modelyard import NotFound
from modelyard.config.schema import parse_config
from modelyard.core.calls import Prediction, Reply
from modelyard.core.tensors import pack_all, string_tensor

TEXT = {"model": "double", "input": "a"}
PROMPT = {"model": "count", "prompt": "a"}
BAD, UNKNOWN, LARGE = "InvalidRequest", "NotFound", "TooLarge"
TOO_MUCH = b" " * 10_001


def assert_one_failure(yard, model, operation, kind, version=""):
    assert yard.counted("requests_total") == {(model, version, operation): 1}
    assert yard.counted("errors_total") == {(model, version, operation, kind): 1}
    assert yard.counted("success_seconds_count") == {}


@pytest.mark.parametrize(
    ("path", "body", "status", "labels"),
    [
        ("/v1/completions", PROMPT | {"temperature": -1}, 400, ("count", "generate", BAD)),
        ("/v1/completions", PROMPT | {"tmeperature": 1}, 400, ("count", "generate", BAD)),
        ("/v1/completions", {"model": "count@1", "n": 0}, 400, ("count", "generate", BAD)),
        ("/v1/completions", {"model": "typo", "n": 0}, 400, ("", "generate", BAD)),
        ("/v1/completions", {"model": ["count"]}, 400, ("", "generate", BAD)),
        (
            "/v1/completions",
            PROMPT | {"model": "typo", "stream": True},
            404,
            ("", "generate", UNKNOWN),
        ),
        ("/v1/chat/completions", {"model": "count"}, 400, ("count", "generate", BAD)),
        ("/v1/embeddings", TEXT | {"input": [1, 2]}, 400, ("double", "embed", BAD)),
        ("/v1/embeddings", TEXT | {"input": []}, 400, ("double", "embed", BAD)),
        ("/v1/embeddings", TEXT | {"model": "typo"}, 404, ("", "embed", UNKNOWN)),
        ("/v1/embeddings", b"{", 400, ("", "embed", BAD)),
        ("/v1/embeddings", TOO_MUCH, 413, ("", "embed", LARGE)),
        ("/v1/classify", TEXT | {"top_k": 0}, 400, ("double", "classify", BAD)),
        (
            "/v1/rerank",
            {"model": "double", "query": "a", "documents": 1},
            400,
            ("double", "rerank", BAD),
        ),
        ("/v1/models/double:predict", b"{", 400, ("double", "predict", BAD)),
        ("/v1/models/double:predict", TOO_MUCH, 413, ("double", "predict", LARGE)),
        ("/v1/models/typo:predict", {}, 404, ("", "predict", UNKNOWN)),
        ("/v2/models/double/infer", b"{", 400, ("double", "predict", BAD)),
        ("/v2/models/typo/infer", {}, 404, ("", "predict", UNKNOWN)),
        ("/v2/models/count/generate", {"model": "double"}, 400, ("count", "generate", BAD)),
        ("/predictions/double", TOO_MUCH, 413, ("double", "predict", LARGE)),
        ("/predictions/typo", {}, 404, ("", "predict", UNKNOWN)),
        ("/invocations", {}, 400, ("", "predict", BAD)),
        ("/v1/pipelines/typo", {}, 404, ("", "pipeline", UNKNOWN)),
        ("/v1/pipelines/fork", {}, 400, ("", "pipeline", BAD)),
        ("/v1/pipelines/write", {"length": "long"}, 400, ("count", "generate", BAD)),
        ("/v1/responses", {}, 404, ("", "other", UNKNOWN)),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_refusal_is_counted_once_by_its_kind(yard, path, body, status, labels):
    sent = {"content": body} if isinstance(body, bytes) else {"json": body}
    assert (await yard.http.post(path, **sent)).status_code == status
    assert_one_failure(yard, *labels)


async def test_a_body_that_another_process_refuses_is_still_its_models(start):
    yard = start(max_body_bytes=2**22)
    body = {"model": "double", "input": "a" * 2**20, "top_k": 0}
    assert (await yard.http.post("/v1/classify", json=body)).status_code == 400
    assert_one_failure(yard, "double", "classify", BAD)


async def test_a_wrong_key_is_counted_for_no_model(yard):
    response = await yard.http.post("/v2/models/double/infer", headers={"X-API-Key": "wrong"})
    assert response.status_code == 401
    assert_one_failure(yard, "", "other", "Unauthorized")


async def test_a_full_queue_is_counted_once(start):
    yard = start(max_queued_requests=1)
    held = await yard.hold(yard.embed())
    assert (await yard.embed()).status_code == 429
    assert_one_failure(yard, "double", "embed", "Overloaded")
    yard.double.may_run.set()
    await held


async def test_a_refusal_while_the_cluster_stops_is_its_models(yard):
    yard.gateway.stopping = True
    assert (await yard.embed()).status_code == 503
    assert_one_failure(yard, "double", "embed", "ModelUnavailable")


async def test_mistyped_names_share_one_series_and_browsing_has_none(yard):
    for number in range(20):
        await yard.http.post(f"/v2/models/m{number}/versions/{number}/infer")
        await yard.http.get(f"/icon{number}.png")
    assert yard.counted("errors_total") == {("", "", "predict", UNKNOWN): 20}


async def test_a_call_by_the_handle_is_counted_too(yard):
    with pytest.raises(NotFound), yard.gateway.outcomes.of_handle_call("embed", "typo"):
        await yard.gateway.embed("typo", ["a"])
    assert_one_failure(yard, "", "embed", UNKNOWN)


async def test_quick_failures_do_not_make_successes_look_quick(yard):
    for _ in range(5):
        await yard.http.post("/v1/models/double:predict", json={"instances": [[-1]]})
    await yard.http.get("/v2/models/double")
    yard.double.compute_seconds = 0.03
    await yard.embed()
    assert yard.counted("errors_total") == {("double", "1", "predict", "InferenceFailed"): 5}
    assert yard.counted("request_seconds_count") == {("double", "1"): 7}
    assert yard.counted("success_seconds_count") == {("double", "1"): 1}
    assert yard.counted("success_seconds_sum")["double", "1"] >= 0.03


async def test_streams_and_a_pipelines_steps_are_successes(yard):
    await yard.complete(stream=True)
    await yard.http.post("/v1/pipelines/fork", json={"text": "a"})
    expected = {("count", "1"): 1, ("double", "1"): 2, ("twin", "1"): 1}
    assert yard.counted("success_seconds_count") == expected
    assert yard.counted("errors_total") == {}


async def test_a_stream_that_fails_after_its_200_is_a_failure(yard):
    yard.count.step_seconds = 0.1
    response = await yard.complete(prompt='"', stream=True)  # The next token breaks the step.
    assert response.status_code == 200
    assert_one_failure(yard, "count", "generate", "InferenceFailed", version="1")


async def test_a_request_whose_client_left_is_neither(yard):
    held = await yard.hold(yard.embed())
    held.cancel()
    await asyncio.wait([held])
    assert yard.counted("requests_total") == {("double", "", "embed"): 1}
    assert yard.counted("errors_total") == yard.counted("success_seconds_count") == {}


async def test_a_handlers_own_error_status_is_a_failure_though_its_call_was_answered(yard):
    async def answer(calls):
        outputs = {
            "status": np.array([503]),
            "body": string_tensor([b"busy"]),
            "headers": string_tensor([]).reshape(1, 0, 2),
        }
        return [Reply(Prediction(pack_all(outputs), "handler", 1), 1)]

    keys = {"type": "mxnet", "source": "a.mar", "handler": True}
    config = parse_config({"models": {"archive": keys}}).models["archive"]
    yard.gateway.add("archive", config, SimpleNamespace(answer=answer))
    assert (await yard.http.post("/predictions/archive", content=b"a")).status_code == 503
    assert_one_failure(yard, "archive", "predict", "ModelUnavailable", version="1")
