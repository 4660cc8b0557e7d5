"""A pool of small SavedModels: its memory, its hits and its misses. Every answer is checked.

python -m benchmarks.pools [--minutes 10] [--models 1000] [--room 100] [--clients 4]

The first fifth of the Zipf traffic is warm-up. It ends with status 1 if a floor is missed.
"""

import argparse
import http.client
import itertools
import multiprocessing
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import orjson
import psutil

from benchmarks import servers
from tests.fixtures.cluster import config_of_applications, wait_until
from tests.fixtures.steady_load import SteadyLoad

WIDTH = 128
ROW = np.linspace(-1, 1, WIDTH, dtype=np.float32)
BODY = orjson.dumps({"instances": [ROW.tolist()]})
MOST_GROWTH_MB = 100
HOT = 3
"""Under Zipf traffic, this many of the most wanted models are never evicted."""


def weights(number):
    """64 KB."""
    return np.random.default_rng(number).normal(0, 0.1, (WIDTH, WIDTH)).astype(np.float32)


def write_models(folder, count):
    """One export, whose graph the others share. Each has a checkpoint of its own."""
    import tensorflow as tf

    module = tf.Module()
    module.kernel = tf.Variable(weights(0))
    function = tf.function(lambda x: {"y": tf.tanh(x @ module.kernel)}, autograph=False)
    signature = function.get_concrete_function(tf.TensorSpec([None, WIDTH], name="x"))
    tf.saved_model.save(module, str(folder / "m0"), signature)
    checkpoint = tf.train.Checkpoint(kernel=module.kernel)
    for number in range(1, count):
        module.kernel.assign(weights(number))
        checkpoint.write(str(folder / f"m{number}/variables/variables"))
        shutil.copy(folder / "m0/saved_model.pb", folder / f"m{number}")


def seconds_to_load(folder):
    """And to answer once, in this process: by Modelyard's runtime, and by TensorFlow's loader."""
    import tensorflow as tf

    from modelyard.core.contracts import LoadOptions
    from modelyard.runtimes.tensorflow.runtime import load

    started = time.perf_counter()
    runtime = load(folder, LoadOptions())
    runtime.predict("serving_default", {"x": ROW[None]})
    between = time.perf_counter()
    model = tf.saved_model.load(str(folder))
    model.signatures["serving_default"](x=tf.constant(ROW[None]))
    ended = time.perf_counter()
    runtime.close()
    return between - started, ended - between


class Client(threading.local):
    """A connection for each thread."""

    def __init__(self, port, expected):
        self._connection, self._expected = http.client.HTTPConnection("127.0.0.1", port), expected

    def seconds(self, number):
        """To the answer of that model or, with None, of the dedicated replica."""
        name = "dedicated" if number is None else f"m{number}"
        started = time.perf_counter()
        self._connection.request("POST", f"/v1/models/{name}:predict", BODY)
        answer = self._connection.getresponse().read()
        seconds = time.perf_counter() - started
        assert b"predictions" in answer, answer[:300]
        got = orjson.loads(answer)["predictions"][0]
        assert np.allclose(got, self._expected[number or 0], atol=1e-5), f"{name} is wrong"
        return seconds

    def reconnect(self):
        """The proxy closes an idle connection."""
        self._connection.close()


def pool_status(cluster):
    return cluster.http.get("/v1/status").json()["pools"]["small"]


def pool_is_ready(cluster):
    wait_until(lambda: pool_status(cluster)["state"] not in ("starting", "loading"))
    assert pool_status(cluster)["state"] == "ready", pool_status(cluster)


def resident_mb(pid, libraries=True):
    """Of a replica and its workers. A library's pages are counted for each that maps them."""
    replica = psutil.Process(pid)
    usages = [one.memory_info() for one in (replica, *replica.children(True))]
    return sum(one.rss if libraries else one.rss - one.shared for one in usages) / 1e6


def median_ms(seconds):
    return 1000 * statistics.median(seconds)


def all_loaded(cluster, client, room):
    """Gives whether the floor is reached, and what a model was measured to take."""
    for number in range(room):
        client.seconds(number)
    wait_until(lambda: pool_status(cluster)["loaded"] == room, 10, f"{room} loaded models")
    status, models = pool_status(cluster), cluster.status()
    pool, dedicated = status["replicas"][0]["pid"], cluster.replica_pids("dedicated")[0]
    used = resident_mb(pool)
    each = statistics.mean(models[f"m{number}"]["memory_bytes"] for number in range(1, room))
    print(
        f"{room} models loaded: {used:,.0f} MB resident, {resident_mb(pool, False):,.0f} MB "
        f"without libraries' pages. Each takes {each / 1e6:.2f} MB. A dedicated replica with one: "
        f"{resident_mb(dedicated):,.0f} MB and {resident_mb(dedicated, False):,.0f} MB"
    )
    return used < 1500, each


def quiet_hits(client, room):
    pairs = [(client.seconds(number % room), client.seconds(None)) for number in range(1000)]
    hit, dedicated = map(median_ms, zip(*pairs[300:], strict=True))
    print(f"A hit, alone: {hit:.2f} ms; dedicated {dedicated:.2f} ms; {hit / dedicated:.2f}x")


def zipf_traffic(cluster, client, options):
    numbers = range(options.models)
    shares = list(itertools.accumulate(1 / (number + 1) for number in numbers))

    def ask():
        number = None if random.random() < 0.1 else random.choices(numbers, cum_weights=shares)[0]
        return number, client.seconds(number)

    pid, seconds, readings = pool_status(cluster)["replicas"][0]["pid"], 60 * options.minutes, []
    with SteadyLoad(ask, options.clients, pause_seconds=0, most_seconds=seconds + 600) as load:
        for _ in range(50):
            time.sleep(seconds / 50)
            readings.append(resident_mb(pid))
    early, late = statistics.median(readings[10:20]), statistics.median(readings[40:])
    hit = median_ms(took for number, took in load.answers if number is not None and number < HOT)
    dedicated = median_ms(took for number, took in load.answers if number is None)
    print(
        f"Zipf traffic: {len(load.answers):,} answers, {len(load.failures)} failures "
        f"{load.failures[:3]}, {cluster.metric('pool_evictions_total'):,.0f} evictions, "
        f"{cluster.metric('pool_restarts_total'):.0f} workers replaced, "
        f"{pool_status(cluster)['loaded']} loaded at the end\n"
        f"  memory: {early:,.0f} MB after warm-up, {late:,.0f} MB at the end, "
        f"{max(readings):,.0f} MB at most\n"
        f"  a hit, beside loads: {hit:.2f} ms; dedicated {dedicated:.2f} ms; {hit / dedicated:.2f}x"
    )
    return not load.failures and late - early < MOST_GROWTH_MB


def misses(what, numbers, client, peer, folder):
    """Into a full pool, so that each also evicts a model."""
    client.reconnect()
    timings = [
        (client.seconds(number), *peer.submit(seconds_to_load, folder / f"m{number}").result())
        for number in numbers
    ]
    miss, ours, theirs = map(median_ms, zip(*timings, strict=True))
    print(
        f"{what}: {miss:.1f} ms; the runtime in a warm process {ours:.1f} ms, {miss / ours:.2f}x; "
        f"tf.saved_model.load {theirs:.1f} ms, {miss / theirs:.2f}x"
    )
    return miss / ours < 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--room", type=int, default=100)
    parser.add_argument("--clients", type=int, default=4)
    options = parser.parse_args()
    count = options.models + 2 * options.room
    expected = [np.tanh(ROW @ weights(number)) for number in range(count)]
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer,
    ):
        folder = Path(scratch)
        peer.submit(write_models, folder, count).result()
        peer.submit(seconds_to_load, folder / "m0").result()
        dedicated = {"type": "tensorflow", "source": str(folder / "m0"), "max_replicas": 1}
        config = config_of_applications({"dedicated": dedicated})
        keys = {"source": scratch, "max_memory": "2GiB"}
        pool = {"name": "small", "route_prefix": None, "import_path": "modelyard.app:pool"}
        config["applications"].append(pool | {"args": keys})
        with servers.modelyard(config) as cluster:
            pool_is_ready(cluster)
            client = Client(cluster.port, expected)
            fits, each = all_loaded(cluster, client, options.room)
            quiet_hits(client, options.room)
            keys["max_memory"] = int(each * options.room)
            deployed = cluster.deploy()
            assert deployed.returncode == 0, deployed.stdout + deployed.stderr
            client.reconnect()
            client.seconds(0)  # The new worker imports TensorFlow.
            is_steady = zipf_traffic(cluster, client, options)
            # No request has named these yet. The second time, each has been evicted by the rest.
            unused = range(options.models, len(expected))
            are_quick = [
                misses(what, unused, client, peer, folder)
                for what in ("A miss, at a model's first load", "A miss, after its eviction")
            ]
    sys.exit(0 if fits and is_steady and all(are_quick) else 1)


if __name__ == "__main__":
    main()
