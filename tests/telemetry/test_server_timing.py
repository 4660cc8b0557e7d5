"""A delay is a lower bound of its own entry. The sum then shows that no other entry has it too."""

import asyncio
import time
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

from modelyard import ConfigError
from modelyard.config.pools import parse_pool
from modelyard.config.schema import parse_config
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.hosting.pool.pool import Pool
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from tests.fixtures.server_timing import STAGES, entries_of

TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [3]}
SLOW_MODEL = """
import time
class Model:
    def __init__(self, folder): pass
    def predict(self, inputs):
        time.sleep(0.02)
        return inputs
"""
SLOW_HOOKS = """
import time
def preprocess(inputs):
    time.sleep(0.06)
    return inputs
def postprocess(outputs):
    time.sleep(0.04)
    return outputs
"""


def timing(response, status=200, more=()):
    assert response.status_code == status, response.text
    entries = entries_of(response)
    assert entries.keys() == {*STAGES, "total", *more}
    parts = sum(entries.get(name, 0) for name in (*STAGES, "retry", "unanswered"))
    assert parts == pytest.approx(entries["total"], abs=0.01)
    return SimpleNamespace(**entries)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"model": "double", "input": "a"}),
        ("/v1/similarity", {"model": "double", "query": "a", "candidates": ["b"]}),
        ("/v1/models/double:predict", {"instances": [[3]]}),
        ("/v2/models/double/infer", {"inputs": [TENSOR]}),
        ("/predictions/double", [[3]]),
        ("/v1/completions", {"model": "count", "prompt": "a", "max_tokens": 1}),
        ("/v1/completions", {"model": "count", "prompt": "a", "stream": True, "max_tokens": 1}),
        ("/v2/models/count/generate", {"text_input": "y"}),
        ("/v2/models/count/generate_stream", {"text_input": "y"}),
    ],
)
async def test_every_family_shows_the_models_time_as_compute(yard, path, body):
    yard.double.compute_seconds = yard.count.step_seconds = 0.02
    started = time.monotonic()
    taken = timing(await yard.http.post(path, json=body))
    assert 20 <= taken.compute < taken.total <= 1000 * (time.monotonic() - started)
    assert taken.preprocess > 0


async def test_every_route_that_calls_a_model_has_the_header_and_no_probe_does(yard):
    routes = build_http_app(yard.gateway, yard.keys).routes
    paths = {one.path for one in routes if "POST" in one.methods} - {"/ping"}
    assert {"/v1/chat/completions", "/v2/rerank", "/v1/tag", "/invocations"} < paths
    for path in paths:
        response = await yard.http.post(path, content="{")
        assert timing(response, response.status_code).total > 0, path
    for path in ("/healthz", "/ping", "/metrics", "/v1/status"):
        assert "Server-Timing" not in (await yard.http.get(path)).headers


@pytest.mark.parametrize("text", ["short", "long " * 1000], ids=["on the loop", "on a thread"])
async def test_tokenising_is_preprocessing(yard, text):
    yard.double.encode_seconds = 0.03
    assert timing(await yard.embed(text)).preprocess >= 30


async def test_a_request_in_several_turns_has_the_time_of_them_all(yard):
    yard.double.compute_seconds = 0.02
    yard.double.shapes_run.clear()
    assert timing(await yard.embed(["a" * 1000] * 6)).compute >= 40
    assert yard.double.shapes_run[-2:] == [(4, 1), (2, 1)]


async def test_waiting_behind_another_request_is_queueing(yard):
    first = await yard.hold(yard.embed())
    # One waits in the replica, and the others in the coalescer.
    others = asyncio.gather(*(yard.embed() for _ in range(4)))
    await yard.until_open("double", 5)
    await asyncio.sleep(0.2)
    yard.double.may_run.set()
    assert timing(await first).compute >= 200
    for taken in map(timing, await others):
        # The one in the replica may be tokenised during the sleep.
        assert taken.queue >= max(200 - taken.preprocess, 50)


async def test_waiting_for_a_slot_is_queueing(yard):
    yard.count.pause()
    first = asyncio.create_task(yard.complete())
    await yard.until_open("count", 1)
    second = asyncio.create_task(yard.complete())
    await yard.until_open("count", 2)
    yard.count.step_seconds = 0.02
    yard.count.resume()
    earlier, later = sorted(map(timing, await asyncio.gather(first, second)), key=lambda t: t.queue)
    assert earlier.compute >= 60
    assert later.queue >= 40


async def test_a_slow_upload_is_reading(yard):
    async def body():
        yield b'{"model": "double",'
        await asyncio.sleep(0.04)
        yield b'"input": "a"}'

    assert timing(await yard.http.post("/v1/embeddings", content=body())).read >= 39


async def test_a_refused_request_was_only_read(yard):
    for status, headers in [(400, {}), (401, {"X-API-Key": "wrong"})]:
        taken = timing(await yard.embed(7, headers), status)
        assert taken.read == taken.total > 0


async def test_a_failure_of_the_model_has_its_time(yard):
    yard.double.compute_seconds = 0.02
    response = await yard.http.post("/v1/models/double:predict", json={"instances": [[-1]]})
    assert timing(response, 500).compute >= 20


async def test_attempts_on_replicas_that_died_are_shown_apart(yard):
    yard.replicas["double"].deaths = 2
    assert timing(await yard.embed(), more=["retry"]).retry >= 39


async def test_time_without_an_answer_is_not_called_queueing(start):
    yard = start(deadline_seconds=0.2)
    taken = timing(await (await yard.hold(yard.embed())), 504, ["unanswered"])
    # The deadline runs from just before the call is sent.
    assert taken.unanswered >= max(199 - taken.read, 100)
    assert taken.queue == taken.compute == 0


async def test_a_pipeline_has_its_steps_and_the_stages_that_it_waited_for(yard):
    yard.double.compute_seconds, yard.twin.compute_seconds = 0.03, 0.06
    response = await yard.http.post("/v1/pipelines/fork", json={"text": "a"})
    taken = timing(response, more=["left", "right", "step.total"])
    assert min(taken.left, last := vars(taken)["step.total"]) >= 30
    assert taken.right >= 60
    # Only the slower of the two that ran at once.
    assert 60 <= taken.compute <= max(taken.left, taken.right) + last <= taken.total


async def test_a_failed_pipeline_has_the_step_that_failed(yard):
    timing(await yard.http.post("/v1/pipelines/write", json={"length": 1000}), 400, ["draft"])


@pytest.mark.parametrize("name", ["a b", "a,b", "a;dur=1", "a\n", "é", "step.total", ""])
def test_a_step_cannot_have_a_name_that_would_break_the_header(name):
    step = {"model": "m", "call": "embed", "args": {"input": "a"}}
    pipeline = {"inputs": [], "steps": {name: step}, "outputs": {"a": 1}}
    with pytest.raises(ConfigError, match="should match pattern"):
        parse_config(
            {"models": {"m": {"type": "bert", "source": "m"}}, "pipelines": {"p": pipeline}}
        )


async def test_a_pools_model_tells_its_hooks_from_its_compute_and_waits_to_load(tmp_path):
    (tmp_path / "model.py").write_text(SLOW_MODEL)
    (tmp_path / "hooks.py").write_text(SLOW_HOOKS)
    files = {"source": str(tmp_path / "model.py"), "hooks": str(tmp_path / "hooks.py")}
    models = {"m": {"type": "python", "batching": False, **files}}
    config = parse_config({"models": models})
    pool = Pool(
        "small", parse_pool({"models": models}), config.limits, "modelyard.serve.pool_worker"
    )
    await pool.start()
    try:
        backend = SimpleNamespace(answer=partial(pool.answer, "m"))
        app = build_http_app(Gateway(config, {"m": backend}, Observer(dict, dict)), ApiKeys(None))
        http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://yard")
        taken = timing(await http.post("/v2/models/m/infer", json={"inputs": [TENSOR]}))
    finally:
        pool.close()
    assert taken.preprocess >= 60
    assert taken.compute >= 20
    assert taken.postprocess >= 40
    assert taken.queue >= 100  # Three Python processes have started.
