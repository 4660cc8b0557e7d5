"""T5-small translating a file: `modelyard infer`, and CTranslate2 in process."""

import math
import tempfile
from pathlib import Path

from benchmarks import offline
from benchmarks.compare.results import OURS, REPEATS, Result, by_perplexity
from benchmarks.peers import CORES, run_peer
from tests.fixtures.offline_jobs import read_records, write_config, write_records

WORK = "T5-small, offline: sentences/s"
PRECISIONS = ["float32", "int8"]


def measure(sentences):
    prompts = [f"translate English to German: {text}" for text in sentences]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_config(folder, **offline.MODELS)
        job = {"model": offline.T5, "folder": str(folder / "converted"), "cores": CORES}
        job |= {"max_tokens": 256, "precisions": PRECISIONS, "sample": prompts[::8]}
        job["timed"] = prompts
        peer = run_peer("torch", "ctranslate2_t5.py", job)
        print(f"CTranslate2's workers and batch size: {peer['settings']}", flush=True)
        perplexities = _perplexities(folder, job["sample"], peer)

        # In turns, so that a slow spell of the machine falls on both.
        write_records(folder / "in.jsonl", prompts)
        rounds = [
            run_peer("torch", "ctranslate2_t5.py", job | {"settings": peer["settings"]})
            | {"auto": offline.run(folder, "t5-auto", f"round{number}").rate}
            for number in range(REPEATS)
        ]
    for precision, perplexity in perplexities.items():
        engine = f"{'CTranslate2' if precision in PRECISIONS else OURS} {precision}"
        quality = by_perplexity(perplexity, perplexities["float32"])
        yield Result(WORK, engine, [rates[precision] for rates in rounds], *quality)


def _perplexities(folder, sample, peer):
    if peer["tokens"] < 5000:
        raise SystemExit(f"{peer['tokens']} tokens are too few to judge quality.")
    pairs = zip(sample, peer["targets"], strict=True)
    write_records(folder / "in.jsonl", [{"inputs": a, "targets": b} for a, b in pairs])
    offline.run(folder, "t5-auto", "scores", "--mode=score", "--workers=0")
    scores = read_records(folder / "scores" / "infer-score.jsonl-00000-of-00001")
    ours = math.exp(-sum(record["score"] for record in scores) / peer["tokens"])
    return {**peer["perplexities"], "auto": ours}
