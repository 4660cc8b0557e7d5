"""From a Hugging Face folder to GPT-2's settings and weights."""

from pathlib import Path
from typing import Any

from transformers import GPT2Config

from modelyard.checkpoints.config_file import MISMATCH, read_config_file, require_activation
from modelyard.checkpoints.safetensors_files import read_checkpoint
from modelyard.checkpoints.unused import Warn, log_warning, report_adapter, report_weights, without
from modelyard.core.errors import LoadError
from modelyard.models import gpt2
from modelyard.models.operations import Attention, Decoder, Embedding, Head, Linear, Norm

# Older versions of transformers saved the causal mask, and the constant that it masks with.
_UNNEEDED = ("h.*.attn.bias", "h.*.attn.masked_bias")


def read_config(folder: Path) -> Any:
    remedy = "Name a Hugging Face folder that holds a GPT-2 language model."
    config = read_config_file(folder, {GPT2Config: ("add_cross_attention", "pruned_heads")}, remedy)
    require_activation("activation_function", config.activation_function)
    if config.n_head < 1 or config.n_embd % config.n_head:
        raise LoadError(f"n_head {config.n_head} does not divide n_embd {config.n_embd}", remedy)
    return config


def read_model(folder: Path, config: Any, warn: Warn = log_warning) -> Decoder:
    checkpoint = read_checkpoint(folder, strip_prefix="transformer.")
    width, inner, heads = config.n_embd, config.n_inner or 4 * config.n_embd, config.n_head
    if f"h.{config.n_layer}.ln_1.weight" in checkpoint:
        raise LoadError(
            f"The checkpoint has more layers than config.json's n_layer of {config.n_layer}",
            MISMATCH,
        )

    def norm(name: str) -> Norm:
        parts = (checkpoint.require(f"{name}.{part}", (width,)) for part in ("weight", "bias"))
        return Norm(config.layer_norm_epsilon, *parts)

    def linear(name: str, inputs: int, outputs: int, activation: str = "") -> Linear:
        weight = checkpoint.require(f"{name}.weight", (inputs, outputs))
        return Linear(weight.T, checkpoint.require(f"{name}.bias", (outputs,)), activation)

    def block(layer: int) -> gpt2.Block:
        scale = (width // heads) ** -0.5 if config.scale_attn_weights else 1.0
        if config.scale_attn_by_inverse_layer_idx:
            scale /= layer + 1
        return gpt2.Block(
            norm(f"h.{layer}.ln_1"),
            linear(f"h.{layer}.attn.c_attn", width, 3 * width),
            Attention(heads, heads, width // heads, scale),
            linear(f"h.{layer}.attn.c_proj", width, width),
            norm(f"h.{layer}.ln_2"),
            linear(f"h.{layer}.mlp.c_fc", width, inner, config.activation_function),
            linear(f"h.{layer}.mlp.c_proj", inner, width),
        )

    embedding, output = checkpoint.require_tables(
        "wte.weight", "lm_head.weight", (config.vocab_size, width), config.tie_word_embeddings
    )
    head = Head(norm("ln_f"), Linear(output))
    positions = checkpoint.require("wpe.weight", (config.n_positions, width))
    blocks = [block(layer) for layer in range(config.n_layer)]
    report_weights(without(checkpoint.unread(), _UNNEEDED), warn)
    report_adapter(folder, warn)
    weights = gpt2.Weights(Embedding(embedding), Embedding(positions), blocks)
    return Decoder(gpt2.forward, weights, head, len(blocks), blocks[0].attention, len(positions))
