"""T5 in CTranslate2: sentences/s in the faster way of using the cores, or perplexity.

The targets for perplexity are the float32 model's own translations.
"""

import json
import math
import sys
import time
from pathlib import Path

import ctranslate2
from transformers import AutoTokenizer

job = json.load(sys.stdin)
tokenizer = AutoTokenizer.from_pretrained(job["model"])


def spell(texts):
    return [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts).input_ids]


def translate(model, prompts):
    """It sorts the prompts by length before it cuts the batches."""
    options = {"beam_size": 1, "max_decoding_length": job["max_tokens"], "max_batch_size": 64}
    results = model.translate_batch(spell(prompts), **options)
    return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]


def rate(model, prompts):
    started = time.perf_counter()
    translate(model, prompts)
    return len(prompts) / (time.perf_counter() - started)


def fastest(precision):
    models = [
        ctranslate2.Translator(job["folder"], compute_type=precision, **threads)
        for threads in (
            {"inter_threads": job["cores"], "intra_threads": 1},
            {"inter_threads": 1, "intra_threads": job["cores"]},
        )
    ]
    return max(models, key=lambda model: rate(model, job["sample"][:256]))


def quality():
    prompts, targets, perplexities = job["sample"], None, {}
    for precision in job["precisions"]:
        model = ctranslate2.Translator(job["folder"], compute_type=precision)
        targets = targets or translate(model, prompts)
        without_end = [tokens[:-1] for tokens in spell(targets)]  # which it adds itself
        scored = model.score_batch(spell(prompts), without_end, max_batch_size=32)
        logprobs = [p for one in scored for p in one.log_probs]
        perplexities[precision] = math.exp(-sum(logprobs) / len(logprobs))
    return {"perplexities": perplexities, "targets": targets, "tokens": len(logprobs)}


def rates():
    return {precision: rate(fastest(precision), job["timed"]) for precision in job["precisions"]}


if not Path(job["folder"]).exists():
    ctranslate2.converters.TransformersConverter(job["model"]).convert(job["folder"])
print(json.dumps(rates() if "timed" in job else quality()))
