"""A closed-loop HTTP load: each connection sends its next request when the last is answered."""

import asyncio
import statistics
import time
from dataclasses import dataclass

import aiohttp
import orjson


@dataclass
class Run:
    seconds: float
    latencies: list[float]
    first_token_latencies: list[float]
    answers: list[bytes]

    @property
    def rate(self):
        return len(self.latencies) / self.seconds


def percentile_ms(latencies, percent):
    return 1000 * statistics.quantiles(latencies, n=100, method="inclusive")[percent - 1]


def send_all(url, bodies, connections, seconds=120, keep_alive=True, keep_answers=True):
    """Stops at the end of `bodies`, or after `seconds`. Any failed request is an error.

    Keeping answers of megabytes takes CPU from a server on the same cores.
    """
    return asyncio.run(_send_all(url, iter(bodies), connections, seconds, keep_alive, keep_answers))


async def _send_all(url, bodies, connections, seconds, keep_alive, keep_answers):
    run = Run(0, [], [], [])
    headers = {"Content-Type": "application/json"}

    async def keep_sending(session):
        for body in bodies:
            sent = time.perf_counter()
            async with session.post(url, data=orjson.dumps(body), headers=headers) as response:
                first = await response.content.readany()
                run.first_token_latencies.append(time.perf_counter() - sent)
                if keep_answers or response.status != 200:
                    run.answers.append(first + await response.read())
                while await response.content.readany():
                    pass
                if response.status != 200:
                    raise RuntimeError(f"{response.status}: {run.answers[-1][:300]!r}")
            run.latencies.append(time.perf_counter() - sent)
            if time.perf_counter() - started > seconds:
                return

    connector = aiohttp.TCPConnector(limit=0, force_close=not keep_alive)
    async with aiohttp.ClientSession(connector=connector) as session:
        started = time.perf_counter()
        await asyncio.gather(*(keep_sending(session) for _ in range(connections)))
    run.seconds = time.perf_counter() - started
    return run
