import asyncio
import os
import signal

import pytest

from modelyard import InferenceFailed, ModelUnavailable
from tests.fixtures.pool_worker import CRASH, WAIT


@pytest.mark.parametrize("at_load", [True, False])
async def test_a_model_that_crashes_is_set_aside_and_its_busy_neighbour_is_not(yard, at_load):
    yard.write("guilty", crash_at_load=at_load)
    yard.write("busy", adds=2)
    yard.write("idle", adds=3)
    await yard.start()
    await yard.ask("idle")
    neighbour = asyncio.create_task(yard.ask("busy", WAIT))
    await yard.until(lambda: yard.count("wait busy"))
    crashing = asyncio.create_task(yard.ask("guilty", CRASH))
    await yard.until(lambda: yard.report.warnings)
    yard.go()
    assert await neighbour == WAIT + 2
    step = "loaded" if at_load else "ran a request"
    for request in (crashing, yard.ask("guilty")):
        with pytest.raises(ModelUnavailable, match=rf"set aside, .*\(SIGSEGV\) as it {step}"):
            await request
    assert list(yard.report.errors) == ["guilty"]
    assert yard.count("load guilty") == 2
    assert await yard.ask("idle") == 4

    yard.write("guilty", adds=5)
    await yard.until(lambda: not yard.report.errors)
    assert await yard.ask("guilty") == 6


async def test_a_killed_worker_blames_no_model_and_tells_of_the_state_that_it_held(yard):
    yard.write("busy")
    yard.write("counter", stateful=True)
    await yard.start()
    assert [await yard.ask("counter") for _ in range(2)] == [1, 2]
    request = asyncio.create_task(yard.ask("busy", WAIT))
    await yard.until(lambda: yard.count("wait busy"))
    os.kill(yard.report.models["busy"].pid, signal.SIGKILL)
    await yard.until(lambda: yard.report.warnings)
    yard.go()
    assert await request == WAIT + 1
    assert not yard.report.errors
    with pytest.raises(ModelUnavailable, match=r"stateful. It lost its state at .*SIGKILL"):
        await yard.ask("counter")
    assert await yard.ask("counter") == 1
    assert list(yard.report.lost_states) == ["counter"]


async def test_a_stateful_model_is_never_run_twice_and_is_set_aside_at_its_third_crash(yard):
    yard.write("counter", stateful=True)
    await yard.start()
    for _ in range(3):
        with pytest.raises(InferenceFailed, match="not run again, and its state is lost"):
            await yard.ask("counter", CRASH)
    assert yard.count("load counter") == 3
    assert "keeps ending (SIGSEGV)" in yard.report.errors["counter"]


async def test_a_model_that_crashes_a_process_of_its_own_is_set_aside_too(yard):
    (yard.scratch / "model.py").write_text(
        "import os\n"
        "class Model:\n"
        "    def __init__(self, folder): (folder / 'notes.txt').write_text(str(os.getpid()))\n"
        "    def predict(self, inputs):\n"
        "        return os._exit(7) if inputs['inputs'][0] < 0 else {'y': inputs['inputs']}\n"
    )
    await yard.start(models={"program": {"type": "python", "source": str(yard.scratch)}})
    assert await yard.ask("program") == 1
    with pytest.raises(InferenceFailed, match="status 7"):
        await yard.ask("program", CRASH)
    with pytest.raises(ModelUnavailable, match=r"set aside, since it crashed: .*status 7"):
        await yard.ask("program")
