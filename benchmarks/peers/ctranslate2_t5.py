"""T5 in CTranslate2: sentences/s with each way of using the cores, and perplexity.

The targets for perplexity are the float32 model's own translations.
"""

import json
import math
import sys
import tempfile
import time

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


result, targets, sample = {}, None, job["quality_prompts"]
with tempfile.TemporaryDirectory() as folder:
    ctranslate2.converters.TransformersConverter(job["model"]).convert(folder, force=True)
    for precision in ("float32", "int8"):
        models = [
            ctranslate2.Translator(folder, compute_type=precision, **threads)
            for threads in (
                {"inter_threads": job["cores"], "intra_threads": 1},
                {"inter_threads": 1, "intra_threads": job["cores"]},
            )
        ]
        best = max(models, key=lambda model: rate(model, sample[:256]))
        targets = targets or translate(best, sample)
        without_end = [tokens[:-1] for tokens in spell(targets)]  # which it adds itself
        logprobs = [
            p for one in best.score_batch(spell(sample), without_end) for p in one.log_probs
        ]
        result[precision] = {
            "rates": [rate(best, prompts) for prompts in job["repeats"]],
            "perplexity": math.exp(-sum(logprobs) / len(logprobs)),
        }
print(json.dumps({"precisions": result, "targets": targets, "tokens": len(logprobs)}))
