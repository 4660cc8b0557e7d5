"""Writes llama.json and llama_families.json: what transformers answers on PyTorch, in float32.

Run it from the repository's root, where both are installed: python -m tests.expected.make_llama
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tests.expected.make_gpt2 import LONG_PROMPT, NEW_TOKENS, PROMPTS, answers
from tests.fixtures.llama import published_llama, write_tiny_llama
from tests.fixtures.llama_families import FAMILIES, PROMPT, ROTARY, write_config, write_family


@torch.inference_mode()
def family_answers(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    tokens = torch.tensor(PROMPT)
    for _ in range(NEW_TOKENS):
        logprobs = model(tokens[None], use_cache=False).logits[0].log_softmax(-1)
        tokens = torch.cat([tokens, logprobs[-1:].argmax(-1)])
    chosen = logprobs.gather(1, tokens[1:, None])[:, 0].tolist()
    return {"ids": tokens[len(PROMPT) :].tolist(), "logprobs": [round(x, 5) for x in chosen]}


def rotation(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    layer = LlamaRotaryEmbedding(config)
    layer(torch.zeros(1), torch.tensor([[config.max_position_embeddings - 1]]))
    frequencies = [float(f"{x:.8g}") for x in layer.inv_freq.tolist()]
    return {"frequencies": frequencies, "magnitude": layer.attention_scaling}


with tempfile.TemporaryDirectory() as folder:
    expected = {
        "made_with": f"transformers {transformers.__version__}, torch {torch.__version__}",
        "new_tokens": NEW_TOKENS,
        "published": answers(published_llama(), [*PROMPTS[1:4], LONG_PROMPT]),
        "tiny": answers(write_tiny_llama(Path(folder)), [*PROMPTS, LONG_PROMPT[:130]]),
    }
Path(__file__).with_name("llama.json").write_text(json.dumps(expected) + "\n")

families = {"made_with": expected["made_with"], "answers": {}, "rotations": {}}
for name in FAMILIES:
    with tempfile.TemporaryDirectory() as folder:
        families["answers"][name] = family_answers(write_family(Path(folder), name))
for name, settings in ROTARY.items():
    with tempfile.TemporaryDirectory() as folder:
        families["rotations"][name] = rotation(write_config(Path(folder), settings))
Path(__file__).with_name("llama_families.json").write_text(json.dumps(families) + "\n")
