"""Pools with real worker processes and real memory, and no Ray."""

import asyncio
import json
import time

import numpy as np
import pytest

from modelyard.config.pools import parse_pool
from modelyard.config.schema import Limits
from modelyard.core.calls import SOLE_INPUT, PredictCall
from modelyard.core.errors import ModelyardError
from modelyard.core.tensors import pack_all
from modelyard.hosting.pool import watch
from modelyard.hosting.pool.pool import Pool
from modelyard.runtimes.registry import RUNTIMES
from tests.fixtures import pool_worker
from tests.fixtures.isolation import REPOSITORY


class Yard:
    def __init__(self, scratch):
        self.scratch, self.folder = scratch, scratch / "models"
        self.folder.mkdir()
        (scratch / "events").touch()
        self.pool = None

    def write(self, name, adds=1, **script):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        text = json.dumps({"name": name, "adds": adds, **script})
        (self.folder / name / "script.json").write_text(text)
        with (self.folder / name / "weights").open("w") as sparse:
            sparse.truncate(script.get("mebibytes", 0) * 2**20)

    async def start(self, **keys):
        scripted = {"source": str(self.folder), "each": {"type": pool_worker.TYPE}}
        config = parse_pool(
            {"poll_seconds": 0.05, **({} if "models" in keys else scripted), **keys}
        )
        self.pool = Pool("small", config, Limits(), pool_worker.__name__)
        await self.pool.start()

    async def ask(self, name, x=1, version=None):
        call = PredictCall(pack_all({SOLE_INPUT: np.array([x], np.float32)}), version=version)
        ((answer, _),) = await asyncio.wait_for(self.pool.answer(name, [call]), 100)
        if isinstance(answer, ModelyardError):
            raise answer
        (output,) = answer.outputs.values()
        return output.unpack().item()

    @property
    def report(self):
        return self.pool.report()

    @property
    def loaded(self):
        return {name for name, one in self.report.models.items() if one.host.state == "ready"}

    def count(self, event):
        return (self.scratch / "events").read_text().splitlines().count(event)

    def go(self):
        (self.scratch / "go").touch()

    async def until(self, condition):
        deadline = time.monotonic() + 100
        while not condition():
            assert time.monotonic() < deadline, self.report
            await asyncio.sleep(0.02)


@pytest.fixture
async def yard(tmp_path, monkeypatch):
    monkeypatch.setitem(RUNTIMES, pool_worker.TYPE, pool_worker.ENTRY)
    monkeypatch.setenv("POOL_SCRATCH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY), prepend=":")
    monkeypatch.setattr(watch, "WATCH_SECONDS", 0.05)
    yard = Yard(tmp_path)
    yield yard
    if yard.pool:
        yard.pool.close()
        await asyncio.sleep(0.05)  # For the loop to close their sockets.
