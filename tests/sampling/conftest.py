"""Model `m` behind the real HTTP application, gateway and replica code, with no Ray between."""

import asyncio
import itertools
import time

import httpx
import pytest

from modelyard.config.schema import parse_config
from modelyard.core.errors import LoadError, ModelyardError
from modelyard.core.status import ModelStatus, ReplicaStatus
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.hosting.host import ModelHost
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.hosting.shadow import pressure
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.runtimes.registry import RuntimeEntry
from modelyard.serve.answering import Answering
from modelyard.telemetry.metrics import REGISTRY

KEY = "a-key-that-no-file-may-hold"


class Served:
    """Its replicas take calls in turn."""

    def __init__(self, keys, replicas, limits):
        config = parse_config({"models": {"m": keys}, "limits": limits})
        model = config.models["m"]

        def wrap(version, runtime):
            return LoadedModel("m", model, version, runtime)

        self.hosts = [
            ModelHost("m", model, config.limits, wrap, traits=LoadedModel.traits)
            for _ in range(replicas)
        ]
        self.replicas = [Answering(host, model, 0) for host in self.hosts]
        self._turns = itertools.cycle(self.replicas)
        self.refresh()
        gateway = Gateway(config, {"m": self}, Observer(self._statuses, dict))
        self.http = httpx.AsyncClient(
            transport=httpx.ASGITransport(build_http_app(gateway, ApiKeys(KEY))),
            base_url="http://127.0.0.1",
            headers={"Authorization": f"Bearer {KEY}"},
        )

    def refresh(self):
        for host in self.hosts * 2:  # New files are loaded at the second look.
            host.refresh()

    async def answer(self, calls):
        return await next(self._turns).answer(calls)

    async def stream(self, call):
        async for part in next(self._turns).stream(call):
            if isinstance(part, ModelyardError):
                raise part
            yield part

    async def post(self, path, status=200, **body):
        response = await self.http.post(path, json=body)
        assert response.status_code == status, response.text
        return response.text if body.get("stream") else response.json()

    async def predict(self, *instances, version=None, status=200):
        path = "/v1/models/m" + (f"/versions/{version}" if version else "") + ":predict"
        answer = await self.post(path, status, instances=list(instances))
        return answer["predictions" if status == 200 else "error"]

    async def status(self):
        return (await self.http.get("/v1/status")).json()["models"]["m"]

    async def until(self, part, **counts):
        """The status's `shadow` or `capture`, once it has those counts."""
        deadline = time.monotonic() + 30
        while not counts.items() <= (found := (await self.status())[part]).items():
            assert time.monotonic() < deadline, found
            await asyncio.sleep(0.01)
        return found

    def _statuses(self):
        pairs = zip(self.replicas, self.hosts, strict=True)
        notes = [ReplicaStatus("node", 1, one.with_samples(host.status)) for one, host in pairs]
        return {"m": ModelStatus("type", notes[0].host.state, notes[0].host.error, notes)}


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "model").mkdir()
    return folder


@pytest.fixture
async def serve(source, monkeypatch):
    """Other tests may be using every core, so `serve.idle_cores` stands for the machine."""
    started = []

    def start(type="tensorflow", replicas=1, limits=None, **keys):
        started.append(
            Served({"type": type, "source": str(source), **keys}, replicas, limits or {})
        )
        return started[-1]

    start.idle_cores = 1
    monkeypatch.setattr(pressure, "idle_cores", lambda: lambda: start.idle_cores)
    yield start
    for served in started:
        for replica, host in zip(served.replicas, served.hosts, strict=True):
            replica.close()
            host.close()


@pytest.fixture
def put(source, monkeypatch):
    """Makes a version's folder, which loads as the given runtime, or fails without one."""
    runtimes = {}

    def put_version(number, runtime=None):
        (source / str(number)).mkdir(exist_ok=True)
        (source / str(number) / "weights").write_text(str(id(runtime)))
        runtimes[str(number)] = runtime
        return runtime

    def load(entry, path, options):
        put_version.loads.append(int(path.name))
        if runtimes[path.name] is None:
            raise LoadError("weights is damaged", "Copy it again.")
        return runtimes[path.name]

    put_version.loads = []
    monkeypatch.setattr(RuntimeEntry, "load", load)
    return put_version


@pytest.fixture
def metric():
    """How far a series has risen since the test began."""

    def read():
        samples = (one for family in REGISTRY.collect() for one in family.samples)
        return {(one.name, frozenset(one.labels.items())): one.value for one in samples}

    def rise(name, **labels):
        key = f"modelyard_{name}", frozenset(labels.items())
        return read().get(key, 0) - before.get(key, 0)

    before = read()
    return rise
