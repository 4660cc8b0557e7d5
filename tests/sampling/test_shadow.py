import asyncio
import random
import shutil
import threading

import numpy as np
import pytest

from modelyard.cli import status as status_command
from modelyard.core.calls import SOLE_INPUT, PredictCall, ScoreCall
from modelyard.core.errors import ModelUnavailable
from modelyard.core.tensors import pack_all
from modelyard.generation.runtime import EngineRuntime
from modelyard.hosting import host as host_module
from modelyard.hosting.shadow import pressure, shadow
from modelyard.serve.takeover import shortfall
from tests.fixtures.fake_runtime import FakeRuntime
from tests.fixtures.toy_model import ByteTokenizer, CountingModel

EVERY = {"version": 2, "percent": 100}
SLOW = 77
"""An input that a `Slow` model holds until it is let go."""


def adds(amount, **traits):
    return FakeRuntime(lambda x: x + amount, rowwise=True, **traits)


class Slow(FakeRuntime):
    def __init__(self):
        super().__init__(self.run, rowwise=True)
        self.holding, self.go = threading.Event(), threading.Event()

    def run(self, x):
        if SLOW in x:
            self.holding.set()
            assert self.go.wait(60)
        return x + 1

    async def is_holding(self):
        assert await asyncio.to_thread(self.holding.wait, 30)


def call_of(x, **fields):
    return PredictCall(pack_all({SOLE_INPUT: np.float32([x])}), **fields)


async def test_the_candidate_answers_only_requests_that_name_it(serve, put):
    put(1, adds(1)), put(2, adds(2))
    served = serve(shadow=EVERY)
    assert (await served.predict(0), await served.predict(0, version=2)) == ([1], [2])
    found = await served.until("shadow", compared=1)
    assert (found["differed"], (await served.status())["versions"]) == (1, [1, 2])


@pytest.mark.parametrize(
    ("keys", "versions", "answer"),
    [
        ({"shadow": {"version": 3}}, [2, 3], 2),
        ({"shadow": {"version": 1}}, [1, 3], 3),
        ({"shadow": {"version": 3}, "versions": [1]}, [1, 3], 1),
        ({"shadow": {"version": 3}, "versions": "all"}, [1, 2, 3], 2),
        ({"shadow": {"version": 3}, "versions": {"latest": 2}}, [1, 2, 3], 2),
        ({"shadow": {"version": 3}, "labels": {"next": 3}}, [2, 3], 2),
        ({"shadow": {"version": 3}, "traffic": {1: 1, 3: 0}}, [1, 2, 3], 1),
        ({"shadow": {"version": 3}, "traffic": {3: 1}}, [3], 3),
    ],
)
async def test_the_live_versions_are_chosen_from_the_rest(serve, put, keys, versions, answer):
    for number in (1, 2, 3):
        put(number, adds(number))
    served = serve(**keys)
    assert (await served.predict(0), (await served.status())["versions"]) == ([answer], versions)


async def test_a_candidate_never_stands_in_for_a_live_version_that_failed(serve, put):
    put(1), put(2, adds(2))
    served = serve(shadow=EVERY)
    assert "weights is damaged" in await served.predict(0, status=503)
    assert (await served.status())["state"] == "failed"


async def test_the_live_version_stays_when_only_the_candidates_folder_is_left(serve, put, source):
    put(1, adds(1)), put(2, adds(2))
    served = serve(shadow=EVERY)
    shutil.rmtree(source / "1")
    served.refresh()
    assert await served.predict(0) == [1]
    assert "To make it live, remove `shadow`" in (await served.status())["error"]


async def test_agreement_is_summed_over_replicas(serve, put, metric, capsys):
    put(1, adds(0)), put(2, FakeRuntime(lambda x: np.where(x > 5, 2 * x, x), rowwise=True))
    served = serve(shadow=EVERY, replicas=2)
    for x in (1, 2, 3, 4, 6, 10):
        assert await served.predict(x) == [x]
    found = await served.until("shadow", compared=6)
    assert (found["agreed"], found["differed"], found["agreement"]) == (4, 2, 4 / 6)
    errors = found["measures"]["predict"]
    assert (errors["worst_largest_error"], errors["mean_largest_error"]) == (10, 16 / 6)

    assert metric("shadow_requests_total", model="m", version="2", outcome="differed") == 2
    assert metric("shadow_seconds_count", model="m", version="2") == 6
    batches = [metric("batch_size_count", model=name, version="2") for name in ("m", "shadow:m")]
    assert batches == [0, 6]
    status_command._print_table({"m": await served.status()})
    line = "m: version 2 shadows 100% of requests, and agrees on 66.6% of 6 (2 differed)."
    assert line in capsys.readouterr().out


async def test_tolerances_decide_what_agrees(serve, put):
    put(1, adds(0)), put(2, adds(0.25))
    served = serve(shadow=EVERY | {"tolerances": {"atol": 0.5}})
    await served.predict(1)
    await served.until("shadow", agreed=1)


async def test_the_percent_is_the_share_that_is_copied(serve, put, monkeypatch):
    put(1, adds(1)), put(2, adds(1))
    draws = iter(np.arange(0.005, 1, 0.01))
    monkeypatch.setattr(random, "random", lambda: next(draws))
    served = serve(shadow={"version": 2, "percent": 10})
    for _ in range(100):
        await served.answer([call_of(0)])
    assert (await served.until("shadow", compared=10))["dropped"] == 0
    assert not served.replicas[0]._sampling._shadow._waiting


@pytest.mark.parametrize(("is_there", "cause"), [(False, "is not in"), (True, "is damaged")])
async def test_a_candidate_that_cannot_load_is_no_fault_of_the_models(serve, put, is_there, cause):
    put(1, adds(1))
    if is_there:
        put(2)
    served = serve(shadow=EVERY)
    assert await served.predict(0) == [1]
    status = await served.status()
    assert (status["state"], status["error"], status["shadow"]["compared"]) == ("ready", None, 0)
    assert cause in status["shadow"]["error"]
    assert status["warnings"] == [f"Shadow: {status['shadow']['error']}"]
    assert shortfall(served.hosts[0]._config, served.hosts[0].status) is None

    put(2, adds(1))
    served.refresh()
    await served.predict(0)
    await served.until("shadow", agreed=1, error=None)


async def test_new_files_give_the_candidate_a_clean_record(serve, put):
    put(1, adds(1)), put(2, adds(2))
    served = serve(shadow=EVERY)
    await served.predict(0)
    await served.until("shadow", differed=1)
    put(2, adds(1))
    served.refresh()
    await served.predict(0)
    await served.until("shadow", agreed=1, differed=0)


async def test_a_candidate_that_raises_counts_against_it_and_quotes_nothing(serve, put):
    def picky(x):
        if 4242 in x:
            raise ValueError(f"bad {x}")
        return x

    put(1, adds(0)), put(2, FakeRuntime(picky))
    served = serve(shadow=EVERY)
    assert (await served.predict(4242), await served.predict(1)) == ([4242], [1])
    found = await served.until("shadow", failed=1, agreed=1)
    assert (found["agreement"], found["last_failure"]) == (0.5, "InferenceFailed")
    assert "4242" not in str(await served.status())


async def test_answers_of_nothing_but_nan_are_no_agreement(serve, put):
    put(1, adds(np.nan)), put(2, adds(np.nan))
    served = serve(shadow=EVERY)
    await served.answer([call_of(0)])
    assert (await served.until("shadow", undecided=1))["agreement"] is None


async def test_a_slow_candidate_holds_up_no_answer_and_few_copies_wait(serve, put):
    put(1, adds(1))
    candidate = put(2, Slow())
    served = serve(shadow=EVERY)
    await served.predict(SLOW)
    await candidate.is_holding()
    for x in range(shadow.MOST_WAITING + 5):
        assert await served.predict(x) == [x + 1]
    await served.until("shadow", dropped=5, compared=0)
    candidate.go.set()
    await served.until("shadow", dropped=5, agreed=shadow.MOST_WAITING + 1)


async def test_a_hung_candidate_neither_ends_the_replica_nor_keeps_it_from_closing(
    serve, put, monkeypatch
):
    live, candidate = put(1, adds(1)), put(2, Slow())
    served = serve(shadow=EVERY, limits={"deadline_seconds": 1})
    await served.answer([call_of(SLOW)])
    await served.until("shadow", failed=1, last_failure="DeadlineExceeded")
    monkeypatch.setattr("modelyard.serve.predictor.LEAST_HANG_SECONDS", 0)
    hung = "Version 2 has stopped working: A batch has run for over 1 s."
    await served.until("shadow", error=hung)
    served.replicas[0].check_health()

    assert not served.hosts[0].is_lent
    served.hosts[0].close()
    assert (live.closed, candidate.closed) == (True, False)
    closed = threading.Event()
    candidate.close = closed.set
    candidate.go.set()
    assert await asyncio.to_thread(closed.wait, 30)


@pytest.mark.parametrize("has_traffic", [False, True])
async def test_an_unhealthy_candidate_counts_only_if_it_has_traffic(serve, put, has_traffic):
    def check_health():
        raise ModelUnavailable("Its process is gone.")

    put(1, adds(1))
    put(2, adds(1)).check_health = check_health
    served = serve(shadow=EVERY, traffic={1: 9, 2: int(has_traffic)})
    assert "Its process is gone" in (await served.status())["shadow"]["error"]
    if has_traffic:
        with pytest.raises(ModelUnavailable):
            served.replicas[0].check_health()
    else:
        served.replicas[0].check_health()


async def test_copies_are_dropped_while_a_batchful_of_requests_is_open(serve, put, monkeypatch):
    monkeypatch.setattr(pressure, "RECENT_SECONDS", 600)
    put(1, adds(1))
    candidate = put(2, adds(1))
    served = serve(shadow=EVERY, max_batch_size=8)
    runs = len(candidate.shapes_run)
    replies = await served.answer([call_of(x) for x in range(8)])
    assert [reply.answer.outputs["y"].unpack().item() for reply in replies] == [*range(1, 9)]
    await served.until("shadow", dropped=8)
    assert len(candidate.shapes_run) == runs


async def test_with_no_idle_core_overlapping_requests_are_rarely_copied(serve, put, monkeypatch):
    monkeypatch.setattr(pressure, "RECENT_SECONDS", 600)
    monkeypatch.setattr(pressure, "BUSY_SHARE", 1e-9)
    put(1, adds(1)), put(2, adds(1))
    served, serve.idle_cores = serve(shadow=EVERY), 0
    for count in (1, 2):  # One caller at a time is no load.
        await served.answer([call_of(0)])
        await served.until("shadow", agreed=count)
    await served.answer([call_of(0), call_of(1)])
    await served.until("shadow", agreed=2, dropped=2)
    serve.idle_cores = 1
    await served.answer([call_of(0), call_of(1)])
    await served.until("shadow", agreed=4, dropped=2)


def test_idle_cores_are_the_idle_seconds_of_each_second(monkeypatch):
    now, idle = [100.0], [40.0]
    monkeypatch.setattr(pressure, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(pressure, "_idle_seconds", lambda: idle[0])
    cores = pressure.IdleCores()
    now[0], idle[0] = 102, 43
    assert cores() == 1.5


async def test_nothing_is_copied_just_after_a_replica_has_died(serve, put):
    put(1, adds(1)), put(2, adds(1))
    served = serve(shadow=EVERY)
    await served.answer([call_of(0, repeated=True)])
    await served.predict(0)
    await served.until("shadow", dropped=2, compared=0)


@pytest.mark.parametrize("stateful", [1, 2])
async def test_it_is_refused_if_either_version_is_stateful(serve, put, monkeypatch, stateful):
    monkeypatch.setattr(host_module, "FIRST_RETRY_SECONDS", 0)
    live, candidate = (put(n, adds(n, stateful=n == stateful)) for n in (1, 2))
    served = serve(shadow=EVERY)
    runs = len(live.shapes_run), len(candidate.shapes_run)
    assert await served.predict(0) == [1]
    status = await served.status()
    assert (status["state"], "stateful" in status["shadow"]["error"]) == ("ready", True)
    assert not served.replicas[0]._sampling._shadow._running
    assert (len(live.shapes_run) - 1, len(candidate.shapes_run)) == runs
    assert put.loads == [1, 2]


class SkipsY(CountingModel):
    def step(self, occupants):
        for one in occupants:
            self.held[one.slot] += self.held[one.slot] == ord("x")
        return super().step(occupants)


def letters(model):
    return EngineRuntime(model, ByteTokenizer(), "cpu")


@pytest.mark.parametrize("stream", [False, True])
async def test_completions_are_compared_to_their_first_differing_token(serve, put, stream):
    put(1, letters(CountingModel(2))), put(2, letters(SkipsY(2)))
    served = serve("gpt2", shadow=EVERY)
    for prompt in ("a", "u"):
        await served.post("/v1/completions", model="m", prompt=prompt, max_tokens=5, stream=stream)
    found = await served.until("shadow", agreed=1, differed=1)
    assert found["measures"]["generate"]["worst_first_differing_token"] == 4  # vwxy and vwxz


async def test_scores_are_compared(serve, put):
    put(1, letters(CountingModel(2))), put(2, letters(CountingModel(2)))
    served = serve("gpt2", shadow=EVERY)
    await served.post("/v1/score", model="m", inputs=["a"], targets=["bc"])
    assert (await served.until("shadow", agreed=1))["measures"]["score"]["worst_score_error"] == 0


async def test_a_running_copy_is_cancelled_when_the_load_comes(serve, put, monkeypatch):
    monkeypatch.setattr(pressure, "RECENT_SECONDS", 600)
    put(1, letters(CountingModel(4)))
    candidate = put(2, letters(model := CountingModel(4)))
    served = serve("gpt2", shadow=EVERY, max_batch_size=4)
    model.pause()
    await served.post("/v1/completions", model="m", prompt="a")
    while not candidate.load_factor()[0]:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await served.answer([ScoreCall(("a",), ("b",))] * 4)
    await served.until("shadow", dropped=5, compared=0)
    model.resume()
