"""A server of known behaviour on a clock that only waiting moves, so that figures are exact."""

import asyncio
import itertools
import selectors
from types import SimpleNamespace
from unittest import mock

from modelyard.cli.bench.levels import level_of
from modelyard.load import Run, at_rate, effort, schedules, with_concurrency


class Clock(selectors.DefaultSelector):
    now = cpu = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Nothing is left to wait for."
        self.now += timeout
        return super().select(0)

    def block(self, seconds, computing=True):
        """As when the generator's own thread is busy, or is kept from its core."""
        self.now += seconds
        self.cpu += seconds * computing


class Server:
    """Takes `seconds` for each request, `workers` at a time. Beyond `room`, it refuses."""

    def __init__(self, seconds, workers=1, room=None, retry_after=0, on_request=None):
        self.seconds, self.room, self.retry_after = seconds, room, retry_after
        self.on_request = on_request
        self.workers = asyncio.Semaphore(workers)
        self.clock, self.arrivals, self.open, self.most_open = Clock(), [], 0, 0

    async def send(self, request, run, since):
        if self.on_request:
            self.on_request(self.clock, request)
        self.arrivals.append(self.clock.now)
        if self.open == self.room:
            await asyncio.sleep(0.001)
            run.add_failure("429", "Full.", self.clock.now - since)
            return self.retry_after
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        async with self.workers:
            await asyncio.sleep(self.seconds)
        self.open -= 1
        run.starts.append(since)
        run.latencies.append(self.clock.now - since)
        return 0


def measure(server, load, seconds, requests=None, **options):
    clock, run, spent = server.clock, Run(), effort.Effort()
    requests = itertools.count() if requests is None else iter(requests)

    async def send():
        with effort.watching_effort(spent):
            if load.rate:
                count = round(load.rate * seconds)
                await at_rate(server.send, requests, run, load.rate, count, **options)
            else:
                clients = load.concurrency
                await with_concurrency(server.send, requests, run, clients, seconds, **options)

    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    time = SimpleNamespace(perf_counter=loop.time, thread_time=lambda: clock.cpu)
    with (
        mock.patch.object(schedules, "time", time),
        mock.patch.object(effort, "time", time),
        asyncio.Runner(loop_factory=lambda: loop) as runner,
    ):
        runner.run(send())
    return level_of(load, run, spent)
