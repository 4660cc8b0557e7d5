"""Writes chat.json from transformers. Run it where PyTorch is installed."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.fixtures.llama import published_llama

CONVERSATIONS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [
        {"role": "system", "content": "You answer with emoji."},
        {"role": "user", "content": "Où est le café ? ☕"},
        {"role": "assistant", "content": "🏠👉"},
        {"role": "user", "content": "Repeat this: 😀😀"},
    ],
]

folder = published_llama()
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
cases = []
for messages in CONVERSATIONS:
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    found = model.generate(
        **inputs, max_new_tokens=16, output_logits=True, return_dict_in_generate=True
    )
    prompt_tokens = inputs["input_ids"].shape[1]
    ids = found.sequences[0, prompt_tokens:]
    best = torch.cat(found.logits).log_softmax(-1).topk(2).values
    cases.append(
        {
            "messages": messages,
            "text": tokenizer.decode(ids, skip_special_tokens=True),
            "usage": [prompt_tokens, len(ids)],
            "ended": bool(ids[-1] == tokenizer.eos_token_id),
            "best_two": [[round(value, 5) for value in row] for row in best.tolist()],
        }
    )
Path(__file__).with_name("chat.json").write_text(json.dumps(cases, ensure_ascii=False) + "\n")
