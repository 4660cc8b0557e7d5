"""Tokens/s of transformers' batched `generate`, for each mode and each batch of prompts."""

import json
import sys
import time

import torch
from transformers import GPT2LMHeadModel

job = json.load(sys.stdin)
model = GPT2LMHeadModel.from_pretrained(job["model"]).eval()
model.generation_config.eos_token_id = None


def rate(prompts, new_tokens, settings):
    ids = torch.tensor(prompts)
    options = {"do_sample": True, "top_k": 0, **settings} if settings["temperature"] else {}
    started = time.perf_counter()
    model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=new_tokens, **options)
    return len(prompts) * new_tokens / (time.perf_counter() - started)


rate(job["batches"][0], 2, {"temperature": 0})
rates = {
    mode: [rate(prompts, job["new_tokens"], settings) for prompts in job["batches"]]
    for mode, settings in job["modes"].items()
}
print(json.dumps(rates))
