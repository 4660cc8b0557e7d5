import asyncio

import pytest

from modelyard.gateway.waits import Waits


async def timed_out_at(waits, seconds):
    """How long after its deadline a wait for nothing ended."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    with pytest.raises(TimeoutError):
        await waits.wait(loop.create_future(), deadline)
    return loop.time() - deadline


async def test_each_wait_ends_at_its_own_deadline_in_whatever_order_they_began():
    waits, ended = Waits(), []

    async def wait(seconds):
        assert await timed_out_at(waits, seconds) > -0.002  # A loop's clock counts milliseconds.
        ended.append(seconds)

    patient = asyncio.create_task(timed_out_at(waits, 3600))
    await asyncio.wait_for(asyncio.gather(*map(wait, (0.3, 0.1, -1, 0.4, 0.2))), 30)
    assert ended == [-1, 0.1, 0.2, 0.3, 0.4]
    assert not patient.done()
    waits.interrupt()
    assert await patient < -3000


async def test_a_wait_keeps_its_deadline_after_an_earlier_one_was_answered():
    waits, loop = Waits(), asyncio.get_running_loop()
    later = asyncio.create_task(timed_out_at(waits, 0.2))
    answer = loop.create_future()
    loop.call_soon(answer.set_result, "answer")
    assert await waits.wait(answer, loop.time() + 0.1) == "answer"
    assert await asyncio.wait_for(later, 30) > -0.002


async def test_an_interruption_ends_a_wait_without_a_deadline_and_no_later_one():
    waits = Waits()
    endless = asyncio.create_task(waits.wait(asyncio.Event().wait()))
    await asyncio.sleep(0)
    waits.interrupt()
    waits.interrupt()
    with pytest.raises(TimeoutError):
        await endless
    assert await waits.wait(asyncio.sleep(0.01, "answer")) == "answer"
