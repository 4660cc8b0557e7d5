"""The shipped config over HTTP: start-up, memory, GPT-2 beside transformers, and batching's gain.

python -m benchmarks.serving [startup] [gpt2] [batching]
"""

import itertools
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager

from tests.fixtures.isolation import isolate_process

isolate_process()

from benchmarks import texts  # noqa: E402
from benchmarks.load import percentile_ms, send_all  # noqa: E402
from benchmarks.peers import run_peer  # noqa: E402
from tests.fixtures.cluster import Cluster, config_with, shipped_config  # noqa: E402

REPEATS = 3
STREAMS, PROMPT_TOKENS, NEW_TOKENS = 16, 32, 64
MODES = {"greedy": {"temperature": 0}, "sampled": {"temperature": 0.8, "top_p": 0.9}}
SHIPPED = shipped_config()["applications"][0]["args"]["models"]


@contextmanager
def running(config):
    with tempfile.TemporaryDirectory() as folder, Cluster(config, folder) as cluster:
        yield cluster.wait_until_settled()


def spread(values):
    return f"{statistics.median(values):.0f} ({min(values):.0f}-{max(values):.0f})"


def startup():
    for caches in ("as found", "warm"):
        started = time.perf_counter()
        with running(shipped_config()) as cluster:
            cluster.http.get("/readyz").raise_for_status()
            seconds = time.perf_counter() - started
            # The proportional set size counts a shared page once among the processes.
            memory = sum(process.memory_full_info().pss for process in cluster.processes())
        print(f"start-up, caches {caches}: ready in {seconds:.0f} s, holding {memory / 1e9:.1f} GB")


def gpt2():
    prompts = iter(texts.gpt2_prompts(PROMPT_TOKENS))
    batches = [list(itertools.islice(prompts, STREAMS)) for _ in range(REPEATS)]
    job = {"model": texts.GPT2, "batches": batches, "new_tokens": NEW_TOKENS, "modes": MODES}
    peer = run_peer("transformers", "transformers_gpt2.py", job)
    request = {"model": "gpt2", "max_tokens": NEW_TOKENS, "ignore_eos": True}
    with running(config_with(models={"gpt2": SHIPPED["gpt2"]})) as cluster:
        url = f"{cluster.url}/v1/completions"
        send_all(url, [{**request, "prompt": "Warm up", "max_tokens": 2}] * STREAMS, STREAMS)
        for (mode, settings), stream in itertools.product(MODES.items(), (False, True)):
            options = {**request, **settings, "stream": stream}
            runs = [
                send_all(url, [{**options, "prompt": prompt} for prompt in batch], STREAMS)
                for batch in batches
            ]
            rates = [run.rate * NEW_TOKENS for run in runs]
            ratio = statistics.median(rates) / statistics.median(peer[mode])
            print(
                f"gpt2 {mode}{', streamed' if stream else ''}: {spread(rates)} tokens/s; "
                f"transformers {spread(peer[mode])}; ratio {ratio:.2f}"
            )


def batching():
    paths = {"minilm": "/v1/embeddings", "intent": "/v1/classify"}
    models = {name: {**SHIPPED[name], "max_replicas": 1} for name in paths}
    models |= {f"{name}-1": {**model, "max_batch_size": 1} for name, model in models.items()}
    sentences = itertools.cycle(texts.sentences())
    with running(config_with(models=models)) as cluster:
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


if __name__ == "__main__":
    parts = {part.__name__: part for part in (startup, gpt2, batching)}
    for name in sys.argv[1:] or parts:
        parts[name]()
