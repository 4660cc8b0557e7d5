"""Writes pytorch/: the tiny checkpoints' weights, and awkward tensors, as PyTorch saves them.

Run it from the repository's root, where transformers and PyTorch are installed:
python -m tests.checkpoints.make_pytorch_files
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

from tests.fixtures.pytorch_files import STORED, WRITERS


def save(tensors, name, is_old=False, **options):
    (STORED / name).parent.mkdir(parents=True, exist_ok=True)
    torch.save(tensors, STORED / name, _use_new_zipfile_serialization=not is_old, **options)


def state_dict(name, loader, dtype):
    """Unlike a safetensors file, it has a tied tensor under each of its names."""
    with tempfile.TemporaryDirectory() as folder:
        return loader.from_pretrained(WRITERS[name](Path(folder)), dtype=dtype).state_dict()


def save_models():
    causal = transformers.AutoModelForCausalLM
    save(state_dict("gpt2", causal, torch.float16), "gpt2/pytorch_model.bin", is_old=True)
    t5 = state_dict("t5", transformers.AutoModelForSeq2SeqLM, torch.float32)
    save(t5, "t5/pytorch_model.bin")

    llama = state_dict("llama", causal, torch.bfloat16)
    shards = {key: f"pytorch_model-0000{1 + ('layers' in key)}-of-00002.bin" for key in llama}
    for shard in set(shards.values()):
        save({key: llama[key] for key in llama if shards[key] == shard}, f"llama/{shard}")
    index = json.dumps({"metadata": {}, "weight_map": shards})
    (STORED / "llama/pytorch_model.bin.index.json").write_text(index + "\n")

    # As the first conversions from TensorFlow were: its names, and transposed views.
    bert = {"bert.embeddings.position_ids": torch.arange(50).expand(1, -1)}
    for key, tensor in state_dict("bert", transformers.AutoModel, torch.float32).items():
        name = key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        if "pooler" not in key:
            bert[f"bert.{name}"] = tensor.t().contiguous().t()
    save(bert, "bert/pytorch_model.bin", is_old=True)
    with tempfile.TemporaryDirectory() as folder:
        dense = load_file(WRITERS["bert"](Path(folder)) / "2_Dense/model.safetensors")
        save(dense, "bert/2_Dense/pytorch_model.bin")


def save_views():
    whole = torch.arange(24.0).reshape(4, 6) - 7.5
    tensors = {
        "whole": whole,
        "tied": whole,
        "transposed": whole.t(),
        "sliced": whole[1::2, 2:5],
        "repeated": whole[3].expand(2, 6),
        "scalar": whole[2, 2],
        "empty": whole[4:],
        "parameter": torch.nn.Parameter(whole * 2),
        **{
            name: whole.abs().to(getattr(torch, name)).t()[1:]
            for name in ("float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool")
        },
    }
    save(tensors, "views.bin")
    save(tensors, "views_old.bin", is_old=True)
    save(tensors, "views_protocol_4.bin", pickle_protocol=4)
    described = {
        name: [str(tensor.dtype).removeprefix("torch."), tensor.shape, tensor.tolist()]
        for name, tensor in tensors.items()
    }
    (STORED / "views.json").write_text(json.dumps(described) + "\n")
    save(torch.nn.Identity(), "module.bin")
    save({"epoch": 3, "state_dict": {"whole": whole}}, "nested.bin")
    save({"negated": whole._neg_view()}, "negated.bin")


save_models()
save_views()
