"""When requests are sent: by clients that each wait for an answer, or at a rate that does not."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from modelyard.load.run import Run

Request = TypeVar("Request")
Send = Callable[[Request, Run, float], Awaitable[float]]
"""As `Sender.send`."""

MOST_OPEN = 4096
# uvloop's timers go by whole milliseconds, so a shorter wait would be a spin.
_SHORTEST_WAIT = 0.0005
# A schedule that is behind lets answers be read after this many requests.
_BURST = 16
_GRACE_SECONDS = 5.0


async def with_concurrency(
    send: Send[Request],
    requests: Iterator[Request],
    run: Run,
    clients: int,
    seconds: float,
    ramp_seconds: float = 0,
) -> None:
    """Until `requests` end or `seconds` pass, each client sends its next when it has an answer.

    A refused client waits as `Retry-After` tells it to. Clients start over `ramp_seconds`.
    """
    started = last_sent = time.perf_counter()
    end = started + seconds

    async def keep_sending(delay: float) -> None:
        nonlocal last_sent
        if delay:
            await asyncio.sleep(delay)
        for request in requests:
            last_sent = time.perf_counter()
            wait = await send(request, run, last_sent)
            if time.perf_counter() + wait >= end:
                return
            if wait:
                await asyncio.sleep(wait)

    try:
        async with asyncio.TaskGroup() as tasks:
            for number in range(clients):
                tasks.create_task(keep_sending(ramp_seconds * number / clients))
    finally:
        stopped = end if time.perf_counter() >= end else last_sent
        run.seconds = max(stopped, run.last_answer) - started


async def at_rate(
    send: Send[Request],
    requests: Iterator[Request],
    run: Run,
    rate: float,
    count: int,
    chance: random.Random | None = None,
    most_open: int = MOST_OPEN,
) -> None:
    """Sends `count` requests, evenly spaced or, given `chance`, as a Poisson process.

    Latency counts from when a request was due. Counting from when it was sent would leave out the
    waits of those that a stall held back, which is called coordinated omission.
    """
    started, seconds, open_requests = time.perf_counter(), count / rate, 0
    sent, last_sent = 0, started

    async def send_one(request: Request, due: float) -> None:
        nonlocal open_requests, sent, last_sent
        last_sent, sent = time.perf_counter(), sent + 1
        run.mean_lag += (max(0, last_sent - due) - run.mean_lag) / sent
        await send(request, run, min(due, last_sent))
        open_requests -= 1

    try:
        async with asyncio.TaskGroup() as tasks:
            shares = _poisson(count, chance) if chance else (n / count for n in range(count))
            for number, share, request in zip(itertools.count(), shares, requests):
                due, now = started + share * seconds, time.perf_counter()
                if now > started + seconds + _GRACE_SECONDS:
                    run.unsent_for_time = count - number
                    break
                if due - now > _SHORTEST_WAIT or number % _BURST == 0:
                    await asyncio.sleep(due - now)
                if open_requests < most_open:
                    open_requests += 1
                    tasks.create_task(send_one(request, due))
                else:
                    run.unsent_for_room += 1
        # With the last request's share of the time, or more would seem answered than were sent.
        run.seconds = seconds
    finally:
        run.seconds = max(run.seconds, max(last_sent, run.last_answer) - started)


def _poisson(count: int, chance: random.Random) -> Iterator[float]:
    """Uniform numbers in rising order, so that the mean rate is exactly the one asked for."""
    share = 0.0
    for left in range(count, 0, -1):
        share += (1 - share) * (1 - chance.random() ** (1 / left))
        yield share
