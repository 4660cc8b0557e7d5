"""T5-small translating a file: `modelyard infer`, and CTranslate2 in process."""

import math
import tempfile
from pathlib import Path

from benchmarks import offline
from benchmarks.compare.results import OURS, REPEATS, Result, by_perplexity
from benchmarks.peers import CORES, run_peer
from tests.fixtures.offline_jobs import read_records, write_config, write_records

WORK = "T5-small, offline: sentences/s"


def measure(sentences):
    prompts = [f"translate English to German: {text}" for text in sentences]
    repeats, sample = [prompts[n::REPEATS] for n in range(REPEATS)], prompts[::8]
    job = {"model": offline.T5, "max_tokens": 256, "cores": CORES}
    peer = run_peer(
        "torch", "ctranslate2_t5.py", job | {"repeats": repeats, "quality_prompts": sample}
    )
    if peer["tokens"] < 5000:
        raise SystemExit(f"{peer['tokens']} tokens are too few to judge quality.")
    exact = peer["precisions"]["float32"]["perplexity"]
    for precision, figures in peer["precisions"].items():
        quality = by_perplexity(figures["perplexity"], exact)
        yield Result(WORK, f"CTranslate2 {precision}", figures["rates"], *quality)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_config(folder, **offline.MODELS)
        pairs = zip(sample, peer["targets"], strict=True)
        write_records(folder / "in.jsonl", [{"inputs": a, "targets": b} for a, b in pairs])
        offline.run(folder, "t5-auto", "scores", "--mode=score", "--workers=0")
        scores = read_records(folder / "scores" / "infer-score.jsonl-00000-of-00001")
        perplexity = math.exp(-sum(record["score"] for record in scores) / peer["tokens"])
        rates = []
        for number, part in enumerate(repeats):
            write_records(folder / "in.jsonl", part)
            rates.append(offline.run(folder, "t5-auto", f"part{number}").rate)
    yield Result(WORK, f"{OURS} auto", rates, *by_perplexity(perplexity, exact))
