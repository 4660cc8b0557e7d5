"""T5 in CTranslate2: perplexity and the fastest settings, or with those its sentences/s.

The targets for perplexity are the float32 model's own translations.
"""

import json
import math
import sys
import time
from functools import partial
from pathlib import Path

import ctranslate2
from transformers import AutoTokenizer

BATCHES = 16, 32, 64, 128, 256

job = json.load(sys.stdin)
tokenizer = AutoTokenizer.from_pretrained(job["model"])


def spell(texts):
    return [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts).input_ids]


def translate(model, prompts, batch=64):
    """It sorts the prompts by length before it cuts the batches."""
    options = {"beam_size": 1, "max_decoding_length": job["max_tokens"], "max_batch_size": batch}
    results = model.translate_batch(spell(prompts), **options)
    return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]


def rate(precision, workers, batch, prompts):
    threads = {"inter_threads": workers, "intra_threads": job["cores"] // workers}
    model = ctranslate2.Translator(job["folder"], compute_type=precision, **threads)
    translate(model, prompts[:16], 8)
    started = time.perf_counter()
    translate(model, prompts, batch)
    return len(prompts) / (time.perf_counter() - started)


def fastest(precision):
    """How many workers, and how large a batch."""
    trial = partial(rate, precision, prompts=job["timed"][::3])
    batch = max(BATCHES, key=partial(trial, job["cores"]))
    return max({1, job["cores"]}, key=partial(trial, batch=batch)), batch


def quality():
    prompts, targets, perplexities = job["sample"], None, {}
    for precision in job["precisions"]:
        model = ctranslate2.Translator(job["folder"], compute_type=precision)
        targets = targets or translate(model, prompts)
        without_end = [tokens[:-1] for tokens in spell(targets)]  # which it adds itself
        scored = model.score_batch(spell(prompts), without_end, max_batch_size=32)
        logprobs = [p for one in scored for p in one.log_probs]
        perplexities[precision] = math.exp(-sum(logprobs) / len(logprobs))
    found = {"perplexities": perplexities, "targets": targets, "tokens": len(logprobs)}
    return found | {"settings": {precision: fastest(precision) for precision in perplexities}}


def rates():
    return {name: rate(name, *settings, job["timed"]) for name, settings in job["settings"].items()}


if not Path(job["folder"]).exists():
    ctranslate2.converters.TransformersConverter(job["model"]).convert(job["folder"])
print(json.dumps(rates() if "settings" in job else quality()))
