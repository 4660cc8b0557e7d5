"""`modelyard bench`'s generator, as the benchmarks call it: any failed request ends the run."""

import itertools

import orjson
import uvloop

from modelyard.client.connection import Post
from modelyard.load import Run, Sender, percentile_ms, with_concurrency

__all__ = ["percentile_ms", "raise_on_failure", "send_all"]


def send_all(url, bodies, connections, seconds=120, keep_alive=True, keep_answers=True):
    """Each connection sends its next when it has an answer, until `bodies` or `seconds` end."""
    run = Run()
    wanted = itertools.takewhile(lambda _: not run.failures, bodies)
    posts = (Post("", orjson.dumps(body)) for body in wanted)

    async def send():
        async with Sender(url, keep_alive=keep_alive, keep_answers=keep_answers) as sender:
            await with_concurrency(sender.send, posts, run, connections, seconds)

    uvloop.run(send())
    raise_on_failure(run)
    return run


def raise_on_failure(run):
    for kind, cause in run.causes.items():
        raise RuntimeError(f"{kind}: {cause}")
