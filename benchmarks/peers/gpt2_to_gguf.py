"""Writes GPT-2 in float32 for llama.cpp, whose conda-forge build has no converter."""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

job = json.load(sys.stdin)
config, tokenizer = (
    json.loads(Path(hf_hub_download(job["model"], name)).read_bytes())
    for name in ("config.json", "tokenizer.json")
)
writer = gguf.GGUFWriter(job["path"], "gpt2")
writer.add_block_count(config["n_layer"])
writer.add_context_length(config["n_positions"])
writer.add_embedding_length(config["n_embd"])
writer.add_feed_forward_length(4 * config["n_embd"])
writer.add_head_count(config["n_head"])
writer.add_layer_norm_eps(config["layer_norm_epsilon"])

vocabulary, end = tokenizer["model"]["vocab"], config["eos_token_id"]
kinds = [gguf.TokenType.CONTROL if n == end else gguf.TokenType.NORMAL for n in range(end + 1)]
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("gpt-2")
writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
writer.add_token_types(kinds)
writer.add_token_merges(tokenizer["model"]["merges"])
writer.add_bos_token_id(end)
writer.add_eos_token_id(end)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
for name, tensor in load_file(hf_hub_download(job["model"], "model.safetensors")).items():
    if not name.endswith(".attn.bias"):  # the causal mask
        is_matrix = tensor.ndim == 2 and name.startswith("h.")
        renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(renamed, tensor.T.copy() if is_matrix else tensor)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
print("{}")
