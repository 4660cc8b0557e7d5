"""Measures whichever Modelyard is on the path, in process, by names that every release has.

It reads a job as JSON on each line, and answers each with a line.
"""

import json
import queue
import sys
import time
from itertools import pairwise
from pathlib import Path

from modelyard.core.contracts import LoadOptions, lanes_of
from modelyard.core.generation import GenerationRequest
from modelyard.runtimes.registry import RUNTIMES


def submit(runtime, prompts, **settings):
    """Gives a queue of each piece, its time, and its prompt's place, which is its seed."""
    pieces = queue.SimpleQueue()
    jobs = [
        runtime.prepare(
            GenerationRequest(
                prompt if isinstance(prompt, str) else tuple(prompt), seed, **settings
            ),
            lambda piece, seed=seed: pieces.put((piece, time.perf_counter(), seed)),
        )
        for seed, prompt in enumerate(prompts)
    ]
    runtime.submit(jobs)
    return pieces, jobs


def finish(pieces, count):
    times = []
    while count:
        piece, at, _ = pieces.get(timeout=600)
        if isinstance(piece, Exception):
            raise piece
        times.append(at)
        count -= piece.finish_reason is not None
    return times


def tokens_per_second(runtime, prompts, **settings):
    started = time.perf_counter()
    queues = [submit(runtime, [prompt], ignore_eos=True, **settings)[0] for prompt in prompts]
    return sum(len(finish(pieces, 1)) for pieces in queues) / (time.perf_counter() - started)


def sentences_per_second(runtime, prompts):
    """As an offline job runs a chunk."""
    started, groups = time.perf_counter(), lanes_of(runtime) or [runtime]
    prompts = sorted(prompts, key=len, reverse=True)
    shares = [prompts[number :: len(groups)] for number in range(len(groups))]
    queues = [
        submit(group, share, max_tokens=256, temperature=0)[0]
        for group, share in zip(groups, shares, strict=True)
    ]
    for pieces, share in zip(queues, shares, strict=True):
        finish(pieces, len(share))
    return len(prompts) / (time.perf_counter() - started)


def answers(runtime, prompts, **settings):
    """Each prompt's tokens with their log-probabilities."""
    found = [[] for _ in prompts]
    pieces, _ = submit(runtime, prompts, ignore_eos=True, logprobs=0, **settings)
    for _ in range(len(prompts) * settings["max_tokens"]):
        piece, _, seed = pieces.get(timeout=600)
        found[seed].append((*piece.token_ids, piece.logprobs[0].logprob))
    return found


def embed(runtime, texts):
    inputs, _ = runtime.text.encode(texts, True)
    return runtime.predict(runtime.text.signature, inputs)[runtime.text.output]


def vectors(runtime, texts):
    return embed(runtime, texts).tolist()


def texts_per_second(runtime, texts):
    started = time.perf_counter()
    for start in range(0, len(texts), 32):
        embed(runtime, texts[start : start + 32])
    return len(texts) / (time.perf_counter() - started)


def first_token_ms(runtime, prompts):
    """Of the last prompt."""
    for prompt in prompts:
        started = time.perf_counter()
        (at,) = finish(submit(runtime, [prompt], max_tokens=1)[0], 1)
    return 1000 * (at - started)


def longest_gap_ms(runtime, prompts):
    """In a running stream, while the prompts arrive."""
    stream, (job,) = submit(runtime, ["Once"], max_tokens=1000, ignore_eos=True)
    times = [stream.get(timeout=600)[1] for _ in range(5)]
    answered = finish(submit(runtime, prompts, max_tokens=1)[0], len(prompts))[-1]
    while times[-1] < answered:
        times.append(stream.get(timeout=600)[1])
    runtime.cancel(job)
    return 1000 * max(later - earlier for earlier, later in pairwise(times))


loaded = None
for job in map(json.loads, sys.stdin):
    if "load" in job:
        if loaded:
            loaded.close()
        entry, started = RUNTIMES[job["load"]], time.perf_counter()
        options = LoadOptions(entry.default_batch_size, job["precision"])
        loaded = entry.load(Path(job["path"]), options)
        answer = time.perf_counter() - started
    else:
        answer = globals()[job.pop("measure")](loaded, **job)
    print(json.dumps(answer), flush=True)
