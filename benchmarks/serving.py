"""Modelyard by itself: start-up and memory, batching's gain, and how cost grows with the work.

python -m benchmarks.serving [startup] [batching] [bandwidth] [growth]
"""

import itertools
import statistics
import sys
import time
import timeit
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np
import psutil

from benchmarks import servers, texts
from benchmarks.compare import gpt2, small_models
from benchmarks.compare.results import REPEATS, latency_of
from benchmarks.load import percentile_ms, send_all
from benchmarks.peers import CORES
from benchmarks.servers import SHIPPED
from tests.fixtures.cluster import config_with, models_of, shipped_args, shipped_config

GPT2_MATRIX_WEIGHTS = 12 * 12 * 768**2 + 50_257 * 768


def spread(values):
    return f"{statistics.median(values):.0f} ({min(values):.0f}-{max(values):.0f})"


def startup():
    """The shipped models in both forms, in turns: starting them, and then changing one."""
    forms = {
        "an application each": shipped_config,
        "args.models": lambda: config_with(**shipped_args()),
    }
    figures = defaultdict(list)
    # The first round fills the caches.
    for is_measured, (form, config) in itertools.product([False, *[True] * REPEATS], forms.items()):
        started = time.perf_counter()
        with servers.modelyard(config(), "serve run") as cluster:
            cluster.http.get("/readyz").raise_for_status()
            measured = {"s until ready": time.perf_counter() - started}
            measured["MB"] = _megabytes(cluster)
            measured["ports beyond loopback"] = len(cluster.exposed_ports())
            models_of(cluster.config)["intent"]["max_batch_size"] = 32
            started = time.perf_counter()
            with ThreadPoolExecutor() as pool:
                deploying, peak = pool.submit(cluster.deploy), 0
                while not wait([deploying], timeout=1).done:
                    peak = max(peak, _megabytes(cluster))
            deploying.result().check_returncode()
            measured["s to change `intent`"] = time.perf_counter() - started
            measured["MB at most meanwhile"] = peak
        for unit, value in measured.items() if is_measured else ():
            figures[form, unit].append(value)
    for (form, unit), values in figures.items():
        print(f"{form}: {spread(values)} {unit}")


def _megabytes(cluster):
    """The proportional set size counts a shared page once among the processes."""
    total = 0
    for process in cluster.processes():
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def batching():
    paths = {"minilm": "/v1/embeddings", "intent": "/v1/classify"}
    models = {name: {**SHIPPED[name], "max_replicas": 1} for name in paths}
    models |= {f"{name}-1": {**model, "max_batch_size": 1} for name, model in models.items()}
    sentences = itertools.cycle(texts.sentences())
    with servers.modelyard(config_with(models=models), "serve run") as cluster:
        for name, path in paths.items():
            runs = {name: [], f"{name}-1": []}
            for _, model in itertools.product(range(REPEATS + 1), runs):
                bodies = ({"model": model, "input": sentence} for sentence in sentences)
                runs[model].append(send_all(cluster.url + path, bodies, 64, seconds=4))
            medians = []
            for model, (_, *measured) in runs.items():
                rates = [run.rate for run in measured]
                slowest = percentile_ms([t for run in measured for t in run.latencies], 99)
                print(f"{model}: {spread(rates)} requests/s, p99 {slowest:.0f} ms")
                medians.append(statistics.median(rates))
            print(f"{name}: batching gains {medians[0] / medians[1]:.2f}x")


def reads_per_second(size):
    """How often all the cores together can read that many bytes, at their best."""
    parts = np.array_split(np.ones(size // 4, np.int32), CORES)
    with ThreadPoolExecutor(CORES) as pool:
        return 1 / min(timeit.repeat(lambda: list(pool.map(np.max, parts)), number=1, repeat=100))


def bandwidth():
    """One GPT-2 stream, in turns with reading as many bytes as its int8 weights have."""
    [task] = gpt2.make_tasks(counts=[1], modes=["sampled"])
    prompts = iter(texts.gpt2_prompts(gpt2.PROMPT_TOKENS))
    limits, rates = [], []
    models = {"gpt2": {**SHIPPED["gpt2"], "max_replicas": 1}}
    with servers.modelyard(config_with(models=models)) as cluster:
        for _ in range(7):
            limits.append(reads_per_second(GPT2_MATRIX_WEIGHTS))
            task["repeats"] = [list(itertools.islice(prompts, 4))]
            [result] = gpt2.over_http(cluster.url, {"model": "gpt2"}, [task], "", ("", True))
            rates.append(result.median)
    gigabytes = statistics.median(limits) * GPT2_MATRIX_WEIGHTS / 1e9
    print(f"Reading {gigabytes:.1f} GB/s allows {spread(limits)} int8 tokens/s")
    shares = [100 * rate / limit for rate, limit in zip(rates, limits, strict=True)]
    print(f"One stream: {spread(rates)} tokens/s, {spread(shares)}% of that")


def growth():
    """Ten times the prompt, and ten times the connections."""
    models = {name: {**SHIPPED[name], "max_replicas": 1} for name in ("gpt2", "minilm", "intent")}
    with servers.modelyard(config_with(models=models)) as cluster:
        for tokens, streams in [(32, 1), (320, 1), (32, 16), (320, 16), (32, 160)]:
            tasks = gpt2.make_tasks(tokens, [streams], ["sampled"])
            [result] = gpt2.over_http(cluster.url, {"model": "gpt2"}, tasks, "", ("", True))
            print(f"{result.work}, prompts of {tokens}: {spread(result.rates)}; {result.latency}")
        for kind, connections in itertools.product(
            (small_models.Minilm, small_models.Intent), (64, 640)
        ):
            model = kind(texts.sentences())
            runs = small_models.under_load(cluster.url + model.path, model.bodies, connections)
            rates = spread([run.rate for run in runs])
            print(f"{model.name}, {connections} connections: {rates}/s; {latency_of(runs)}")
            ingresses = sum("_ingress" in " ".join(p.cmdline()) for p in cluster.processes())
            print(f"  on {ingresses} ingress replica(s)")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (startup, batching, bandwidth, growth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
