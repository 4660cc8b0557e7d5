"""What a shadow at 10% adds to the live requests' p99.

python -m benchmarks.shadow [minilm | intent] [--rate N] [--seconds 100]

One cluster holds the model twice, on one thread each: alone, and with a copy of itself as its
shadow. They take turns, and in each round both get the same texts at the same Poisson arrivals.
Evenly spaced requests would flatter it, since a copy would end before the next one came.
"""

import argparse
import itertools
import random
import tempfile
import time
from pathlib import Path

import orjson
import psutil
import uvloop

from benchmarks import servers, texts
from benchmarks.load import percentile_ms, raise_on_failure
from modelyard.client.connection import Post
from modelyard.load import Run, Sender, at_rate
from modelyard.sources.fetch import fetch
from tests.fixtures.cluster import config_with, wait_until

MODELS = {"minilm": ("/v1/embeddings", 40), "intent": ("/v1/classify", 100)}
"""The route, and requests a second."""
SIDES = "alone", "shadowed"
PERCENT = 10
MOST_GROWTH = 0.10
TURN_SECONDS = 2.5


def config_for(model, folder):
    shipped = servers.SHIPPED[model]
    for version in ("1", "2"):
        (folder / version).symlink_to(fetch(shipped["source"]))
    keys = shipped | {"source": str(folder), "versions": [1], "threads": 1, "max_replicas": 1}
    shadow = {"version": 2, "percent": PERCENT}
    return config_with(models={"alone": keys, "shadowed": keys | {"shadow": shadow}})


async def take_turns(url, path, rate, rounds):
    runs, sentences = {side: Run() for side in SIDES}, texts.sentences()
    async with Sender(url) as sender:

        async def turn(side, number, run):
            chance, count = random.Random(number), round(rate * TURN_SECONDS)
            bodies = [{"model": side, "input": text} for text in chance.choices(sentences, k=count)]
            posts = (Post(path, orjson.dumps(body)) for body in bodies)
            await at_rate(sender.send, posts, run, rate, count, chance)
            raise_on_failure(run)

        for side in SIDES:
            await turn(side, -1, Run())
        psutil.cpu_percent()
        for number, order in zip(range(rounds), itertools.cycle([SIDES, SIDES[::-1]])):
            for side in order:
                await turn(side, number, runs[side])
    return runs, psutil.cpu_count() * (1 - psutil.cpu_percent() / 100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", choices=MODELS, default="minilm")
    parser.add_argument("--rate", type=float, help="requests a second")
    parser.add_argument("--seconds", type=float, default=100, help="of load, on both sides")
    options, started = parser.parse_args(), time.monotonic()
    path, rate = MODELS[options.model]
    rate, rounds = options.rate or rate, max(1, round(options.seconds / TURN_SECONDS / 2))
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.modelyard(config_for(options.model, Path(folder))) as cluster,
    ):

        def shadow():
            return cluster.status()["shadowed"]["shadow"]

        if error := shadow()["error"]:
            raise SystemExit(error)
        runs, idle_cores = uvloop.run(take_turns(cluster.url, path, rate, rounds))
        wait_until(lambda: shadow()["compared"], 10, "A compared copy")
        copies = shadow()

    print(f"{options.model} at {rate:g} requests a second, with {idle_cores:.1f} cores idle")
    for side, run in runs.items():
        p50, p99 = (percentile_ms(run.latencies, percent) for percent in (50, 99))
        print(f"{side:9} {len(run.latencies):,} requests, p50 {p50:.2f} ms, p99 {p99:.2f} ms")
    print(", ".join(f"{copies[one]} {one}" for one in ("compared", "agreed", "dropped")))
    alone, shadowed = (percentile_ms(runs[side].latencies, 99) for side in SIDES)
    growth = shadowed / alone - 1
    print(f"p99 grows by {growth:+.1%}, and must by under {MOST_GROWTH:.0%}")
    print(f"This took {time.monotonic() - started:.0f} s")
    # A shadow that drops its copies costs nothing, and proves nothing.
    if copies["dropped"] > copies["compared"] / 10:
        raise SystemExit("Many copies were dropped, so there was no core to spare.")
    raise SystemExit(growth >= MOST_GROWTH)


if __name__ == "__main__":
    main()
