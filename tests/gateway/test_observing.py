import asyncio
import threading

import pytest

from modelyard import ModelUnavailable
from modelyard.config.schema import ClusterConfig, parse_config
from modelyard.core.status import HostStatus, ModelStatus, ReplicaStatus
from modelyard.gateway import monitor
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.open_inference.service import model_is_ready
from modelyard.protocols.wire.large_answers import PIECE_NUMBERS, dump_answer


async def test_a_stuck_control_plane_gives_an_error_and_holds_up_no_large_answer(monkeypatch):
    monkeypatch.setattr(monitor, "OBSERVE_SECONDS", 0.05)
    released = threading.Event()
    gateway = Gateway(ClusterConfig(), {}, Observer(released.wait, released.wait))
    reads = [asyncio.create_task(gateway.status()) for _ in range(64)]
    try:
        await asyncio.sleep(0)
        assert await asyncio.wait_for(dump_answer(PIECE_NUMBERS + 1, lambda: "built"), 20)
        for read in reads:
            with pytest.raises(ModelUnavailable, match="control plane"):
                await read
    finally:
        released.set()


async def test_a_probe_gets_the_last_reading_while_the_control_plane_is_slow(monkeypatch):
    monkeypatch.setattr(monitor, "PROBE_SECONDS", 0.05)
    config = parse_config({"models": {"m": {"type": "tensorflow", "source": "m"}}})
    states, answering = ["ready"], threading.Event()

    def statuses():
        answering.wait()
        return {"m": ModelStatus("tensorflow", states[-1], None, [])}

    gateway = Gateway(config, {"m": None}, Observer(statuses, dict))
    answering.set()
    assert await gateway.is_ready()
    answering.clear()
    states.append("failed")
    try:
        assert await asyncio.wait_for(gateway.is_ready(), 20)
        assert (await asyncio.wait_for(gateway.status_of("m"), 20)).state == "ready"
    finally:
        answering.set()
    monkeypatch.setattr(monitor, "PROBE_SECONDS", 20)
    assert not await gateway.is_ready()


async def test_a_pool_s_model_is_available_while_it_loads_but_not_while_its_pool_does():
    models = ("alone", "pooled", "of-a-starting-pool")
    config = parse_config({"models": {name: {"type": "onnx", "source": "m"} for name in models}})
    loading = [ReplicaStatus("node", 1, HostStatus())]
    statuses = {
        "alone": ModelStatus("onnx", "loading", None, loading),
        "pooled": ModelStatus("onnx", "loading", None, loading, pool="small"),
        "of-a-starting-pool": ModelStatus("onnx", "loading", None, [], pool="other"),
    }
    gateway = Gateway(config, dict.fromkeys(models), Observer(statuses.copy, dict))
    assert [await model_is_ready(gateway, name, None) for name in models] == [False, True, False]
