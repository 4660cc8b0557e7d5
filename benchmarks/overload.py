"""Ten times what GPT-2's queue holds, beside a light load on another model.

python -m benchmarks.overload
"""

import random
import sys

import orjson
import uvloop

from benchmarks import servers, texts
from benchmarks.soak import MOST_GROWTH_MB, memory_mb
from modelyard.client.connection import Post
from modelyard.load import Run, Sender, percentile_ms, with_concurrency
from tests.fixtures.cluster import config_with
from tests.fixtures.steady_load import SteadyLoad

QUEUE, SECONDS = 32, 20


async def flood(url):
    """The latencies for each status. A refused client waits as `Retry-After` tells it to."""
    run, sentences = Run(), texts.sentences()

    def next_post():
        body = {"model": "gpt2", "prompt": random.choice(sentences), "max_tokens": 32}
        return Post("/v1/completions", orjson.dumps(body))

    async with Sender(url) as sender:
        posts = iter(next_post, None)
        await with_concurrency(sender.send, posts, run, 10 * QUEUE, SECONDS, ramp_seconds=1)
    return {"200": run.latencies, **run.failures}


def main():
    models = {name: {**servers.SHIPPED[name], "max_replicas": 1} for name in ("gpt2", "intent")}
    config = config_with(models=models, limits={"max_queued_requests": QUEUE})

    def classify():
        return cluster.post("/v1/classify", model="intent", input="I lost my card")

    with servers.modelyard(config) as cluster, SteadyLoad(classify, 1, 0.2) as load:
        uvloop.run(flood(cluster.url))
        warm = sum(memory_mb(cluster).values())
        latencies = uvloop.run(flood(cluster.url))
        growth = sum(memory_mb(cluster).values()) - warm
        cluster.post("/v1/completions", model="gpt2", prompt="And afterwards")
    for status, times in latencies.items():
        median, slowest = percentile_ms(times, 50), percentile_ms(times, 99)
        print(f"{status}: {len(times)} answers, p50 {median:.0f} ms, p99 {slowest:.0f} ms")
    print(f"Memory: {growth:+.0f} MB over the second flood")
    print(f"intent: {len(load.answers)} answered, {len(load.failures)} failed")
    return bool(latencies.keys() != {"200", "429"} or load.failures or growth > MOST_GROWTH_MB)


if __name__ == "__main__":
    sys.exit(main())
