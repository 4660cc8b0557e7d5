"""The model core beside the released commit's, in process and in turns.

python -m benchmarks.released BANKING77/test.csv [gpt2] [t5] [bert] [--precision auto float32]
"""

import argparse
import io
import itertools
import json
import os
import statistics
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import servers, texts
from benchmarks.compare.gpt2 import MODES, NEW_TOKENS, PROMPT_TOKENS
from benchmarks.peers import FOLDER, script
from modelyard.sources.fetch import fetch
from tests.fixtures.isolation import REPOSITORY

RELEASED = "d62eba6"
MODELS = {"gpt2": "gpt2", "t5": "t5", "bert": "minilm"}


def gpt2_work(sentences):
    """Each is a row's name, and a function that makes a round's job."""
    tokens = itertools.cycle(token for prompt in texts.gpt2_prompts(1000) for token in prompt)
    marks = itertools.count(1000)

    def prompt(length):
        """Its first token is new, so no prefix of it is cached."""
        return [next(marks), *itertools.islice(tokens, length - 1)]

    def streams(count, mode, length=PROMPT_TOKENS):
        return lambda: {
            "measure": "tokens_per_second",
            "prompts": [prompt(length) for _ in range(count)],
            "max_tokens": NEW_TOKENS,
            **MODES[mode],
        }

    def after_a_prefix():
        prefix = prompt(512)
        return {"measure": "first_token_ms", "prompts": [prefix + prompt(8) for _ in range(2)]}

    for count, mode in itertools.product((16, 1), MODES):
        yield f"{count} stream{'s' * (count > 1)}, {mode}: tokens/s", streams(count, mode)
    yield "16 streams, prompts of 320: tokens/s", streams(16, "sampled", 320)
    yield (
        "first token, 520 new tokens: ms",
        lambda: {"measure": "first_token_ms", "prompts": [prompt(520)]},
    )
    yield "first token, 512 of them seen before: ms", after_a_prefix
    yield (
        "longest gap beside a prompt of 900: ms",
        lambda: {"measure": "longest_gap_ms", "prompts": [prompt(900)]},
    )


def t5_work(sentences):
    prompts = [f"translate English to German: {text}" for text in sentences[::10]]
    yield (
        "translating: sentences/s",
        lambda: {"measure": "sentences_per_second", "prompts": prompts},
    )


def bert_work(sentences):
    yield "batches of 32: texts/s", lambda: {"measure": "texts_per_second", "texts": sentences[::5]}


def released_source():
    """Kept between runs, since its compiled kernels are found by its path."""
    if not (folder := FOLDER / RELEASED).exists():
        archive = subprocess.check_output(["git", "archive", RELEASED], cwd=REPOSITORY)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder


def start(source):
    env = {**os.environ, "PYTHONPATH": str(source / "deployments")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, script("any_release.py")], env=env, **pipes)


def ask(process, job):
    print(json.dumps(job), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def row(name, now, released):
    """The ratio is the median of each round's, since the machine's speed drifts."""
    ratios = [one / other for one, other in zip(now, released, strict=True)]
    medians = " | ".join(f"{statistics.median(rounds):,.0f}" for rounds in (now, released))
    spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
    return f"| {name} | {medians} | {spread} |"


def compare(sides, name, make_job, rounds):
    found = {side: [] for side in sides}
    for number in range(rounds):
        job = make_job()
        for side in sides[:: -1 if number % 2 else 1]:
            found[side].append(ask(side, job))
    print(row(name, *found.values()), flush=True)


def compare_answers(sides, kind, sentences):
    """Where only the speed was meant to change, this shows whether anything else did."""
    prompts = [" ".join(sentences[n * 48 :][: 1 + n % 8]) for n in range(64)]
    if kind == "bert":
        now, was = (np.array(ask(side, {"measure": "vectors", "texts": prompts})) for side in sides)
        return f"vectors differ by at most {abs(now - was).max():.0e}"
    job = {"measure": "answers", "prompts": prompts, "max_tokens": 32}
    now, was = (np.vstack([ask(side, job | mode) for mode in MODES.values()]) for side in sides)
    same = (now[..., 0] == was[..., 0]).all(1)
    return (
        f"{same.sum()} of {len(same)} texts are the same, "
        f"and their log-probabilities differ by at most {abs(now - was)[same].max():.0e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banking77", type=Path, help="BANKING77's test.csv")
    parser.add_argument("types", nargs="*", help=f"of {', '.join(MODELS)}; by default all")
    parser.add_argument("--precision", nargs="+", default=["auto", "float32"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", default="", help="only those whose names have this")
    arguments = parser.parse_intermixed_args()
    sentences = texts.banking77(arguments.banking77)
    work = {"gpt2": gpt2_work, "t5": t5_work, "bert": bert_work}
    with ExitStack() as running:
        sides = [running.enter_context(start(source)) for source in (REPOSITORY, released_source())]
        print("| Work | Now | Released | Ratio (range) |")
        for kind, precision in itertools.product(arguments.types or MODELS, arguments.precision):
            path = fetch(servers.SHIPPED[MODELS[kind]]["source"])
            load = {"load": kind, "path": str(path), "precision": precision}
            seconds = " and ".join(f"{ask(side, load):.0f}" for side in sides)
            print(f"Loaded in {seconds} s", file=sys.stderr)
            answers = compare_answers(sides, kind, sentences)
            print(f"{kind}, {precision}: {answers}", file=sys.stderr)
            for name, make_job in work[kind](sentences):
                if arguments.rows in name:
                    compare(sides, f"`{kind}`, {precision}, {name}", make_job, arguments.rounds)


if __name__ == "__main__":
    main()
