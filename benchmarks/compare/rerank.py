"""A cross-encoder ranking 50 passages: Modelyard over HTTP, and its peers in process."""

import json
import random
import subprocess
from collections import defaultdict

import numpy as np
import orjson

from benchmarks import servers, texts
from benchmarks.compare.results import OURS, REPEATS, Result, latency_of
from benchmarks.load import send_all
from benchmarks.peers import CORES, interpreter, script
from tests.fixtures.cluster import config_of_applications

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
PASSAGES, CONNECTIONS, REQUESTS = 50, 8, 4
WORK = f"Reranking {PASSAGES} passages, {CONNECTIONS} connections: passages/s"
# Of the pairs of a request's passages, this share must be in the order that float32 gives them.
LEAST_AGREEMENT = 0.99


def requests():
    """The passages are about as long as MS MARCO's. A query is the first words of one."""
    passages = [text for text in texts.paragraphs() if 30 <= len(text.split()) <= 100]
    chooser = random.Random(0)
    drawn = (chooser.sample(passages, PASSAGES) for _ in range(REQUESTS))
    return [{"model": "m", "query": " ".join(d[0].split()[:8]), "documents": d} for d in drawn]


def measure(_):
    """In turns, so that a slow spell of the machine falls on every engine."""
    bodies, rates, scores, runs = requests(), defaultdict(list), {}, []
    config = config_of_applications(
        {"m": {"type": "bert", "source": f"hf://{MODEL}", "max_replicas": 1}}
    )
    command = [interpreter("rerank"), script("rerank_in_process.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        settings = _ask(peer, {"model": MODEL, "cores": CORES, "requests": bodies})
        print(f"The peers' fastest settings: {settings}", flush=True)
        with servers.modelyard(config) as cluster:
            url = f"{cluster.url}/v1/rerank"
            ours = list(map(_scores, send_all(url, bodies, 1).answers))
            for _ in range(REPEATS):
                for engine, (seconds, scores[engine]) in _ask(peer, "turn").items():
                    rates[engine].append(REQUESTS * PASSAGES / seconds)
                runs.append(send_all(url, 4 * bodies, CONNECTIONS))
    exact = scores["CrossEncoder.predict"]
    own_rates = [run.rate * PASSAGES for run in runs]
    yield Result(WORK, OURS, own_rates, *_quality(ours, exact), latency_of(runs))
    for engine, own in rates.items():
        yield Result(WORK, engine, own, *_quality(scores[engine], exact))


def _ask(peer, message):
    print(json.dumps(message), file=peer.stdin, flush=True)
    return json.loads(next(line for line in peer.stdout if line.startswith("{")))


def _scores(answer):
    results = sorted(orjson.loads(answer)["results"], key=lambda one: one["index"])
    return [one["relevance_score"] for one in results]


def _quality(scores, exact):
    first, second = np.triu_indices(PASSAGES, 1)
    ours, theirs = (one[:, first] > one[:, second] for one in map(np.array, (scores, exact)))
    share = float(np.mean(ours == theirs))
    return f"{share:.1%} of pairs in order", share >= LEAST_AGREEMENT
