"""GPT-2 in transformers or CTranslate2: tokens/s for each task, and perplexity."""

import json
import math
import sys
import tempfile
import time

import ctranslate2
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

job = json.load(sys.stdin)


class Transformers:
    def __init__(self):
        self.model = GPT2LMHeadModel.from_pretrained(job["model"]).eval()
        self.model.generation_config.eos_token_id = None

    def generate(self, prompts, count, settings):
        ids = torch.tensor(prompts)
        options = {"do_sample": True, "top_k": 0, **settings} if settings["temperature"] else {}
        mask = torch.ones_like(ids)
        output = self.model.generate(ids, attention_mask=mask, max_new_tokens=count, **options)
        return output.numel() - ids.numel()

    @torch.inference_mode()
    def loss(self, window):
        ids = torch.tensor([window])
        return self.model(ids, labels=ids).loss.item()


class CTranslate2:
    def __init__(self, precision):
        self.spell = AutoTokenizer.from_pretrained(job["model"]).convert_ids_to_tokens
        with tempfile.TemporaryDirectory() as folder:
            ctranslate2.converters.TransformersConverter(job["model"]).convert(folder, force=True)
            self.model = ctranslate2.Generator(
                folder, compute_type=precision, intra_threads=job["cores"]
            )

    def generate(self, prompts, count, settings):
        options = {f"sampling_{key.replace('_', '')}": value for key, value in settings.items()}
        results = self.model.generate_batch(
            [self.spell(prompt) for prompt in prompts],
            min_length=count,
            max_length=count,
            include_prompt_in_result=False,
            **({"sampling_topk": 0, **options} if settings["temperature"] else {}),
        )
        return sum(len(result.sequences_ids[0]) for result in results)

    def loss(self, window):
        [result] = self.model.score_batch([self.spell(window)])
        return -sum(result.log_probs) / len(result.log_probs)


def rate(prompts, streams, settings):
    started = time.perf_counter()
    batches = [prompts[at : at + streams] for at in range(0, len(prompts), streams)]
    tokens = sum(engine.generate(batch, job["new_tokens"], settings) for batch in batches)
    return tokens / (time.perf_counter() - started)


engine = CTranslate2(job["precision"]) if job["engine"] == "CTranslate2" else Transformers()
engine.generate([job["windows"][0][:32]] * 2, 2, {"temperature": 0})
rates = [
    [rate(prompts, task["streams"], task["settings"]) for prompts in task["repeats"]]
    for task in job["tasks"]
]
losses = [engine.loss(window) for window in job["windows"]]
print(json.dumps({"rates": rates, "perplexity": math.exp(sum(losses) / len(losses))}))
