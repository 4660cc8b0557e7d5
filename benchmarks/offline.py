"""`modelyard infer` on BANKING77: T5 beside transformers, growth with the input, and kills.

python -m benchmarks.offline BANKING77/test.csv [--quick] [t5] [growth] [kills]
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.peers import run_peer
from benchmarks.texts import banking77
from tests.fixtures.cluster import BIN
from tests.fixtures.offline_jobs import (
    contents,
    finished_chunks,
    read_records,
    write_config,
    write_records,
)

T5 = "google-t5/t5-small"
MODELS = {
    "t5-auto": {"type": "t5", "source": f"hf://{T5}"},
    "t5-float32": {"type": "t5", "source": f"hf://{T5}", "precision": "float32"},
    "intent": {"type": "mxnet", "source": "example://banking77"},
}


@dataclass
class Run:
    wall_seconds: float
    startup_seconds: float
    rate: float
    peak_bytes: int


@contextlib.contextmanager
def started(folder, model, output, *options):
    command = [BIN / "modelyard", "infer", f"--model={model}", "--mode=predict"]
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as ray_folder:
        job = psutil.Popen(
            [*command, "--input=in.jsonl", f"--output-dir={output}", *options],
            cwd=folder,
            env={**os.environ, "RAY_TMPDIR": ray_folder, "RAY_ADDRESS": "local"},
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            yield job
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                job.kill()
            job.wait()


def memory_of(job):
    """The proportional set size counts a shared page, such as Ray's object store, once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (job, *job.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def run(folder, model, output, *options, watch_memory=False):
    began, peak = time.perf_counter(), 0
    with started(folder, model, output, *options) as job:
        while job.poll() is None:
            peak = max(peak, memory_of(job) if watch_memory else 0)
            time.sleep(0.5)
        if job.returncode:
            raise SystemExit(f"The job ended with status {job.returncode}.")
        figures = re.search(r"\(([\d,.]+) a second\), after ([\d.]+) s", job.stdout.read())
    rate, startup = (float(n.replace(",", "")) for n in figures.groups()) if figures else (0, 0)
    return Run(time.perf_counter() - began, startup, rate, peak)


def t5(folder, sentences, quick):
    # Spread over the file, which is sorted by intent. A sixth keeps the peer to a minute.
    prompts = [f"translate English to German: {text}" for text in sentences[:: 96 if quick else 6]]
    write_records(folder / "in.jsonl", prompts)
    job = {"model": T5, "prompts": prompts, "batch_size": 32, "max_tokens": 256}
    peer = run_peer("torch", "transformers_t5.py", job)
    orders = ("in file order", "sorted by length")
    rates = ", ".join(f"{peer[order]:.1f} {order}" for order in orders)
    print(f"transformers, {len(prompts)} sentences/s: {rates}")
    print(f"transformers start-up: {peer['startup_seconds']:.0f} s")
    for model in ["t5-auto"] if quick else ["t5-auto", "t5-float32"]:
        ours = run(folder, model, model)
        records = read_records(folder / model / "infer-predict.jsonl-00000-of-00001")
        same = sum(
            record["prediction"] == peer["translations"][prompt]
            for prompt, record in zip(prompts, records, strict=True)
        )
        ratios = ", ".join(f"{ours.rate / peer[order]:.2f} {order}" for order in orders)
        print(
            f"{model}: {ours.rate:.1f} sentences/s, start-up {ours.startup_seconds:.0f} s; "
            f"ratio {ratios}; {same} of {len(prompts)} translations equal"
        )


def write_many(folder, sentences, count):
    with (folder / "in.jsonl").open("w") as file:
        for text in itertools.islice(itertools.cycle(sentences), count):
            print(json.dumps({"inputs": text}), file=file)


def growth(folder, sentences, quick):
    results = []
    for count in (10_000, 100_000) if quick else (100_000, 1_000_000):
        write_many(folder, sentences, count)
        result = run(folder, "intent", f"growth{count}", watch_memory=True)
        print(
            f"intent, {count:,} records: {result.wall_seconds:.0f} s in all, of which start-up "
            f"{result.startup_seconds:.0f} s; {result.rate:,.0f} records/s; "
            f"peak {result.peak_bytes / 1e9:.2f} GB"
        )
        results.append(result)
    small, large = results
    print(
        f"ten times the records: {10 * small.rate / large.rate:.1f} times the time without "
        f"start-up, {large.peak_bytes / small.peak_bytes:.2f} times the memory"
    )


def kills(folder, sentences, quick):
    """One job, killed during start-up, after its first chunk, half-way and in the merge."""
    write_many(folder, sentences, 32_000)
    options = ("--checkpoint-period=5", "--output-format=parquet")  # a merge slow enough to hit
    run(folder, "intent", "unbroken", *options, "--workers=0")
    output, began = folder / "killed", time.perf_counter()

    def merging():
        summaries = output.glob("summary-*")
        return any('"result"' in summary.read_text() for summary in summaries)

    moments = {
        "start-up": lambda: time.perf_counter() > began + 4,
        "the first chunk": lambda: finished_chunks(output),
        "half-way": lambda: len(finished_chunks(output)) >= 50,
        "the merge": merging,
    }
    for moment in ["the merge"] if quick else moments:
        with started(folder, "intent", "killed", *options) as job:
            while not moments[moment]():
                if job.poll() is not None:
                    raise SystemExit(f"The job ended before {moment}.")
                time.sleep(0.005)
            job.kill()
        complete = any(output.glob("*.COMPLETED"))
        print(f"killed at {moment}: {len(finished_chunks(output))} chunks, complete: {complete}")
        if complete:
            raise SystemExit(f"The kill at {moment} came after the job's end, and shows nothing.")
    run(folder, "intent", "killed", *options)
    if contents(output) != contents(folder / "unbroken"):
        raise SystemExit("The output differs from an unbroken run's.")
    print("resumed: the same bytes as an unbroken run")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (t5, growth, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banking77", type=Path, help="BANKING77's test.csv")
    parser.add_argument("parts", nargs="*", help="by default t5 and growth")
    parser.add_argument("--quick", action="store_true", help="too small to give figures")
    arguments = parser.parse_intermixed_args()
    texts = banking77(arguments.banking77)
    for name in arguments.parts or ("t5", "growth"):
        with tempfile.TemporaryDirectory() as scratch:
            write_config(Path(scratch), **MODELS)
            parts[name](Path(scratch), texts, arguments.quick)
