"""MiniLM's ONNX export at full batches: Modelyard over HTTP, and ONNX Runtime in process.

Alone, with no data set and no peer to install: python -m benchmarks.compare.onnx_model
"""

import base64
import itertools
import time
from collections import defaultdict
from functools import partial

import numpy as np
import orjson
from tokenizers import Tokenizer

from benchmarks import servers, texts
from benchmarks.compare.results import OURS, REPEATS, Result, latency_of, table
from benchmarks.load import send_all
from benchmarks.peers import CORES
from modelyard.runtimes.onnx.session import ort  # Imported so, it sends no telemetry.
from modelyard.sources.fetch import fetch
from tests.fixtures.cluster import config_of_applications

SOURCE = "hf://Xenova/all-MiniLM-L6-v2"
ROWS, TOKENS, BATCHES, CONNECTIONS, SECONDS = 32, 64, 8, 4, 4
PEER = "ONNX Runtime"


class Tensors:
    """Both sides run the same graph on the same tensors, so the ratio is what serving costs."""

    work = f"ONNX, {ROWS} rows of {TOKENS} tokens a request: rows/s"
    path = "/v2/models/m/infer"

    def __init__(self, session, tokenizer):
        ids = tokenizer.encode(" ".join(texts.paragraphs()[:600])).ids[: BATCHES * ROWS * TOKENS]
        self.batches = [_feeds(one, one >= 0) for one in np.reshape(ids, (BATCHES, ROWS, TOKENS))]
        self.peers = {PEER: lambda feeds: session.run(None, feeds)[0]}

    def body(self, feeds):
        inputs = [
            {"name": name, "datatype": "INT64", "shape": one.shape, "data": one.ravel().tolist()}
            for name, one in feeds.items()
        ]
        return {"inputs": inputs, "parameters": {"binary_data_output": True}}

    def read(self, answer, like):
        return np.frombuffer(answer[-like.nbytes :], "<f4").reshape(like.shape)


class Texts:
    work = f"ONNX, {ROWS} sentences a request: sentences/s"
    path = "/v1/embeddings"

    def __init__(self, session, tokenizer):
        self.session, self.tokenizer = session, tokenizer
        self.batches = np.reshape(texts.sentences()[: BATCHES * ROWS], (BATCHES, ROWS)).tolist()
        self.peers = {
            f"{PEER}, one padded batch": partial(self.embed, 1),
            f"{PEER}, in four parts by length": partial(self.embed, 4),
        }

    def embed(self, parts, sentences):
        rows = [one.ids for one in self.tokenizer.encode_batch_fast(sentences)]
        lengths, vectors = np.array(list(map(len, rows))), {}
        for part in np.split(np.argsort(lengths), parts):
            mask = np.arange(lengths[part].max()) < lengths[part, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([rows[row] for row in part])
            sums = (self.session.run(None, _feeds(ids, mask))[0] * mask[..., None]).sum(axis=1)
            vectors.update(zip(part, sums / np.linalg.norm(sums, axis=1)[:, None], strict=True))
        return np.stack([vectors[row] for row in range(len(rows))])

    def body(self, sentences):
        return {"model": "m", "input": sentences, "encoding_format": "base64"}

    def read(self, answer, like):
        rows = (base64.b64decode(one["embedding"]) for one in orjson.loads(answer)["data"])
        return np.frombuffer(b"".join(rows), "<f4").reshape(like.shape)


def measure(_=None):
    keys = {"type": "onnx", "source": SOURCE, "max_replicas": 1, "max_batch_size": ROWS}
    with servers.modelyard(config_of_applications({"m": keys})) as cluster:
        yield from compare(cluster.url)


def compare(url, seconds=SECONDS, repeats=REPEATS):
    """In turns, so that a slow spell of the machine falls on every engine."""
    folder, settings = fetch(SOURCE), ort.SessionOptions()
    settings.intra_op_num_threads = CORES
    session = ort.InferenceSession(folder / "model.onnx", settings)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    for kind in (Tensors(session, tokenizer), Texts(session, tokenizer)):
        bodies, rates, runs = list(map(kind.body, kind.batches)), defaultdict(list), []
        exact, *_ = (run(kind.batches[0]) for run in kind.peers.values())
        ours = kind.read(send_all(url + kind.path, bodies[:1], 1).answers[0], exact)
        send_all(url + kind.path, bodies, CONNECTIONS)
        for _ in range(repeats):
            for engine, run in kind.peers.items():
                rates[engine].append(_rate(run, kind.batches, seconds))
            endless = itertools.cycle(bodies)
            runs.append(
                send_all(url + kind.path, endless, CONNECTIONS, seconds, keep_answers=False)
            )
        error = float(np.abs(ours - exact).max())
        quality = f"within {error:.0e}", error <= 1e-4
        yield Result(kind.work, OURS, [r.rate * ROWS for r in runs], *quality, latency_of(runs))
        yield from (Result(kind.work, name, own, "float32", True) for name, own in rates.items())


def _feeds(ids, mask):
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


def _rate(run, batches, seconds):
    started, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < seconds:
        run(batches[count % len(batches)])
        count += 1
    return count * ROWS / spent


if __name__ == "__main__":
    print(table(list(measure())))
