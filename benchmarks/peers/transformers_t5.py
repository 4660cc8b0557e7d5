"""Sentences/s of transformers' batched, greedy `generate`, and its translations."""

import json
import sys
import time

started = time.perf_counter()

from transformers import AutoTokenizer, T5ForConditionalGeneration  # noqa: E402

job = json.load(sys.stdin)
tokenizer = AutoTokenizer.from_pretrained(job["model"])
model = T5ForConditionalGeneration.from_pretrained(job["model"]).eval()


def translate(prompts):
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    ids = model.generate(**batch, max_new_tokens=job["max_tokens"], do_sample=False, num_beams=1)
    return tokenizer.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)


translate(job["prompts"][:2])
result = {"startup_seconds": time.perf_counter() - started}
size = job["batch_size"]
for order, key in {"in file order": lambda prompt: 0, "sorted by length": len}.items():
    prompts = sorted(job["prompts"], key=key)
    started = time.perf_counter()
    texts = [t for at in range(0, len(prompts), size) for t in translate(prompts[at : at + size])]
    result[order] = len(prompts) / (time.perf_counter() - started)
print(json.dumps({**result, "translations": dict(zip(prompts, texts, strict=True))}))
