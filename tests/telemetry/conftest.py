"""The real protocols, gateway and replica code, around toy models whose delays a test sets."""

import asyncio
import pickle
import threading
import time
from contextlib import aclosing, nullcontext
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from modelyard.config.schema import parse_config
from modelyard.core.contracts import TextInterface
from modelyard.core.errors import ModelyardError
from modelyard.gateway import route
from modelyard.gateway.backend import Observer, ReplicaLost
from modelyard.gateway.gateway import Gateway
from modelyard.generation.runtime import EngineRuntime
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.serve.answering import Answering
from modelyard.telemetry.exposition import take_snapshot
from tests.fixtures.fake_runtime import FakeRuntime
from tests.fixtures.toy_model import ByteTokenizer, CountingModel

KEY = "a-key-for-tests"


def embeds(model, text):
    return {"model": model, "call": "embed", "args": {"input": text}}


PIPELINES = {
    # `left` and `right` run at once, and `total` after both.
    "fork": {
        "inputs": ["text"],
        "steps": {
            "left": embeds("double", "${inputs.text}"),
            "right": embeds("twin", "${inputs.text}"),
            "total": embeds("double", "${left.vector.0} ${right.vector.0}"),
            "skipped": embeds("twin", "a") | {"when": {"value": "${inputs.text}", "one_of": ["-"]}},
        },
        "outputs": {"vector": "${total.vector}"},
    },
    "write": {
        "inputs": ["length"],
        "steps": {
            "draft": {
                "model": "count",
                "call": "generate",
                "args": {"prompt": "a", "max_tokens": "${inputs.length}"},
            }
        },
        "outputs": {"text": "${draft.text}"},
    },
}


class Doubling(FakeRuntime):
    """y = 2x, and a negative x fails. A text is embedded by its length."""

    encode_seconds = compute_seconds = 0

    def __init__(self):
        super().__init__(self._double, rowwise=True)
        self.text = TextInterface("embed", "serving_default", "y", self._encode)
        self.is_running, self.may_run = threading.Event(), threading.Event()
        self.may_run.set()

    def _double(self, x):
        self.is_running.set()
        self.may_run.wait(30)
        time.sleep(self.compute_seconds)
        if (x < 0).any():
            raise RuntimeError("negative")
        return 2 * x

    def _encode(self, texts, truncate):
        time.sleep(self.encode_seconds)
        return {"x": np.float32([[len(text)] for text in texts])}, len(texts)


class Replica:
    """All that it is sent, and all that it answers, is pickled."""

    deaths = 0
    """So many of its next calls are lost: an answer at once, a stream after its first part."""

    def __init__(self, name, config, runtime):
        model = LoadedModel(name, config.models[name], 1, runtime)
        host = SimpleNamespace(
            limits=config.limits,
            hold=nullcontext,
            lease=lambda version: nullcontext(model),
            status=SimpleNamespace(versions=[1]),
        )
        self._answering = Answering(host, config.models[name], 0)

    async def answer(self, calls):
        self._maybe_die()
        return _sent(await self._answering.answer(_sent(calls)))

    async def stream(self, call):
        async with aclosing(self._answering.stream(_sent(call))) as parts:
            async for part in parts:
                if isinstance(part, ModelyardError):
                    raise part
                yield _sent(part)
                self._maybe_die()

    def _maybe_die(self):
        if self.deaths:
            self.deaths -= 1
            raise ReplicaLost


def _sent(value):
    return pickle.loads(pickle.dumps(value))


class SlowCounting(CountingModel):
    step_seconds = 0

    def step(self, occupants):
        time.sleep(self.step_seconds)
        return super().step(occupants)


class Yard:
    def __init__(self, **limits):
        types = {"double": "tensorflow", "twin": "tensorflow", "count": "gpt2"}
        models = {name: {"type": kind, "source": name} for name, kind in types.items()}
        limits = {"max_body_bytes": 10_000, **limits}
        config = parse_config({"models": models, "pipelines": PIPELINES, "limits": limits})
        self.double, self.twin, self.count = Doubling(), Doubling(), SlowCounting(slots=1)
        self._engine = EngineRuntime(self.count, ByteTokenizer(), "cpu")
        runtimes = {"double": self.double, "twin": self.twin, "count": self._engine}
        self.replicas = {name: Replica(name, config, one) for name, one in runtimes.items()}
        self.double.is_running.clear()
        self.gateway = Gateway(config, self.replicas, Observer(dict, dict))
        self.keys = ApiKeys(KEY)
        self.http = httpx.AsyncClient(
            transport=httpx.ASGITransport(build_http_app(self.gateway, self.keys)),
            base_url="http://yard",
            headers={"X-API-Key": KEY},
        )
        self._before = _counts()

    def embed(self, text="a text", headers=None):
        body = {"model": "double", "input": text}
        return self.http.post("/v1/embeddings", json=body, headers=headers)

    def complete(self, headers=None, **options):
        body = {"model": "count", "prompt": "a", "max_tokens": 4, **options}
        return self.http.post("/v1/completions", json=body, headers=headers)

    async def hold(self, request):
        """Gives its task once `double` runs it. That then waits for `may_run`."""
        self.double.may_run.clear()
        task = asyncio.create_task(request)
        assert await asyncio.to_thread(self.double.is_running.wait, 30)
        return task

    async def until_open(self, model, requests):
        async with asyncio.timeout(30):
            while self.gateway.route(model).open_requests < requests:  # noqa: ASYNC110
                await asyncio.sleep(0.001)

    def counted(self, name):
        """What has been added to each series of a metric, by its labels' values."""
        added = {key: value - self._before.get(key, 0) for key, value in _counts().items()}
        return {key[1:]: n for key, n in added.items() if n and key[0] == f"modelyard_{name}"}

    def close(self):
        self.double.may_run.set()
        self._engine.close()


def _counts():
    samples = (sample for family in take_snapshot() for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


@pytest.fixture
def start(monkeypatch):
    """Takes the ingress's environment variables, and limits."""
    monkeypatch.setattr(route, "RETRY_PAUSE_SECONDS", 0.02)
    yards = []

    def start(variables=None, **limits):
        for name, value in (variables or {}).items():
            monkeypatch.setenv(name, value)
        yards.append(Yard(**limits))
        return yards[-1]

    yield start
    for yard in yards:
        yard.close()


@pytest.fixture
def yard(start):
    return start()
