import asyncio
import gc

import numpy as np
import psutil
import pytest

from modelyard import ModelUnavailable
from modelyard.hosting.pool import loader
from modelyard.hosting.pool.memory import MemoryMeter
from tests.fixtures.pool_worker import WAIT
from tests.fixtures.saved_models import cached_model, half_plus_two

MIB = 2**20


async def test_a_model_loads_once_however_many_ask_and_holds_up_no_loaded_one(yard):
    yard.write("warm", adds=10)
    yard.write("slow", adds=20, wait_at_load=True)
    await yard.start()
    assert yard.loaded == set()
    assert await yard.ask("warm") == 11
    leaving, *waiting = [asyncio.create_task(yard.ask("slow", x)) for x in range(20)]
    await yard.until(lambda: yard.count("wait slow"))
    leaving.cancel()
    assert await yard.ask("warm") == 11
    assert yard.report.models["slow"].host.state == "loading"
    yard.go()
    assert await asyncio.gather(*waiting) == [x + 20 for x in range(1, 20)]
    assert yard.count("load slow") == 1


async def test_the_least_recently_used_idle_model_goes_and_none_goes_under_a_request(yard):
    for name in "abcde":
        yard.write(name, mebibytes=30)
    yard.write("huge", mebibytes=120)
    await yard.start(max_memory="100MiB")
    for name in "abcad":
        await yard.ask(name)
    assert yard.loaded == {"a", "c", "d"}
    assert all(29 * MIB < one.bytes < 33 * MIB for one in yard.report.models.values())

    for _ in range(2):
        with pytest.raises(ModelUnavailable, match=r"takes 12\d MiB, .* `max_memory` is 100 MiB"):
            await yard.ask("huge")
    assert (yard.count("load huge"), yard.loaded) == (1, {"a", "c", "d"})

    busy, abandoned = (asyncio.create_task(yard.ask(name, WAIT)) for name in "ca")
    await yard.until(lambda: yard.count("wait c") and yard.count("wait a"))
    abandoned.cancel()
    for name in "dbe":
        await yard.ask(name)
    assert yard.loaded == {"c", "b", "e"}
    assert not yard.count("close a")  # Its batch still runs.
    yard.go()
    assert await busy == WAIT + 1
    await yard.until(lambda: yard.count("close a"))

    names = "abcde" * 6
    assert await asyncio.gather(*map(yard.ask, names, range(30))) == list(range(1, 31))
    assert len(yard.loaded) <= 3


async def test_a_model_is_closed_before_the_one_that_needs_its_room_is_loaded(yard, monkeypatch):
    monkeypatch.setattr(loader, "ROOM_SECONDS", 100)
    for name in "ab":
        yard.write(name, mebibytes=30)
    await yard.start(max_memory="50MiB")
    for name in "aba":
        await yard.ask(name)
    events = (yard.scratch / "events").read_text().splitlines()
    assert events[-4:] == ["close a", "load b", "close b", "load a"]


async def test_a_small_model_keeps_its_size_over_an_eviction_but_not_over_new_files(yard):
    async def size_after_eviction():
        await yard.ask("large")
        assert yard.loaded == {"large"}
        await yard.ask("small")
        return yard.report.models["small"].bytes

    yard.write("small", mebibytes=3)
    yard.write("large", mebibytes=30)
    await yard.start(max_memory="32MiB")
    first, *later = [await size_after_eviction() for _ in range(3)]
    assert 3 * MIB <= first < 4 * MIB
    assert all(first <= size < 4 * MIB for size in later)
    yard.write("small", adds=2, mebibytes=1)
    await yard.until(lambda: yard.report.models["small"].bytes < 2 * MIB)
    assert await yard.ask("small") == 3


def test_garbage_from_before_a_load_is_not_taken_off_its_size():
    meter, kept = MemoryMeter(), []
    gc.collect(0)
    cycle = [np.ones(2 * MIB, np.uint8)]
    cycle.append(cycle)
    del cycle
    assert meter.measure(lambda: kept.append(np.ones(3 * MIB, np.uint8)), 0) > 2 * MIB


async def test_a_child_process_counts_and_a_framework_does_not(yard):
    (yard.scratch / "library.py").write_text("table = b'x' * 80 * 2**20")
    yard.write("imports", imports="library", starts_a_framework=True, mebibytes=10)
    (yard.scratch / "model.py").write_text(
        "class Model:\n"
        "    def __init__(self, folder): self.weights = b'x' * 40 * 2**20\n"
        "    def predict(self, inputs): return {'y': inputs['inputs']}\n"
    )
    models = {
        "imports": {"type": "scripted", "source": str(yard.folder / "imports")},
        "child": {"type": "python", "source": str(yard.scratch / "model.py")},
    }
    await yard.start(models=models)
    assert [await yard.ask(name) for name in models] == [2, 1]
    assert 9 * MIB < yard.report.models["imports"].bytes < 13 * MIB
    assert 40 * MIB < yard.report.models["child"].bytes < 90 * MIB


async def test_a_worker_that_keeps_memory_is_replaced_with_no_failed_request_or_lost_state(yard):
    for name in "abc":
        yard.write(name, mebibytes=40, leaks=True)
    yard.write("counter", stateful=True)
    yard.write("heavy-counter", stateful=True, mebibytes=70)
    await yard.start(max_memory="100MiB")
    assert await yard.ask("counter") == 1
    first = yard.report.models["counter"].pid
    for name in "abc" * 2:
        assert await yard.ask(name) == 2
    while not yard.report.warnings:
        assert await yard.ask("c") == 2
    assert "that no loaded model accounts for" in yard.report.warnings[0]
    assert await yard.ask("a") == 2
    assert yard.report.models["a"].pid != first
    assert await yard.ask("counter") == 2
    assert "stays, for the state of counter" in yard.report.warnings[1]

    assert await yard.ask("heavy-counter") == 1
    with pytest.raises(ModelUnavailable, match="stateful models, which are never evicted, hold 7"):
        await yard.ask("b")
    (yard.folder / "counter").rename(yard.folder / ".counter")
    await yard.until(lambda: not psutil.pid_exists(first))
    assert await yard.ask("heavy-counter") == 2


@cached_model
def three_x_plus_one_keras(folder):
    import keras

    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.set_weights([np.float32([[3]]), np.float32([1])])
    folder.mkdir()
    model.save(folder / "model.keras")


async def test_tensorflow_starts_without_keras_which_a_later_model_can_still_import(yard):
    sources = {"graph": half_plus_two(), "keras": three_x_plus_one_keras()}
    await yard.start(models={n: {"type": "tensorflow", "source": str(sources[n])} for n in sources})
    assert await yard.ask("graph", 4) == 4
    libraries = psutil.Process(yard.report.models["graph"].pid).memory_maps()
    assert not [one.path for one in libraries if "jaxlib" in one.path or "h5py" in one.path]
    assert await yard.ask("keras", [4]) == 13
    assert all(one.bytes < 20 * MIB for one in yard.report.models.values())
