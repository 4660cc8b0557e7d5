"""Installs the peers, runs them and Modelyard in turn, and writes a table and a chart."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from benchmarks import texts
from benchmarks.compare import chat, gpt2, onnx_model, rerank, small_models, smollm2, t5
from benchmarks.compare.results import Result, grouped, table
from benchmarks.peers import run_peer
from tests.fixtures.isolation import CACHE

PARTS = {
    "gpt2": gpt2.measure,
    "smollm2": smollm2.measure,
    "chat": chat.measure,
    "t5": t5.measure,
    "minilm": small_models.measure_minilm,
    "rerank": rerank.measure,
    "onnx": onnx_model.measure,
    "intent": small_models.measure_intent,
}

parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
parser.add_argument("banking77", type=Path, help="BANKING77's test.csv")
parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
parser.add_argument("--output", type=Path, default=CACHE / "compare", help="a folder")
arguments = parser.parse_intermixed_args()
arguments.output.mkdir(parents=True, exist_ok=True)
sentences = texts.banking77(arguments.banking77)

for part in arguments.parts or PARTS:
    measured = []
    for result in PARTS[part](sentences):
        print(f"{result.work}, {result.engine}: {result.median:,.0f}; {result.quality}", flush=True)
        measured.append(asdict(result))
    (arguments.output / f"{part}.json").write_text(json.dumps(measured))

# A part that was left out keeps its last figures.
files = [file for part in PARTS if (file := arguments.output / f"{part}.json").exists()]
results = [Result(**fields) for file in files for fields in json.loads(file.read_text())]
(arguments.output / "table.md").write_text(table(results) + "\n")
panels = {
    work: [(one.engine, one.median, one.is_ours, one.has_equal_quality) for one in group]
    for work, group in grouped(results).items()
    if "greedy" not in work
}
run_peer("chart", "chart.py", {"panels": panels, "path": str(arguments.output / "performance.svg")})
print(table(results), f"The table and the chart are in {arguments.output}.", sep="\n")
