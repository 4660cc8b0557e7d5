"""From a Hugging Face folder to the settings and weights of Llama, Mistral, Qwen2 or Qwen3."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from transformers import LlamaConfig, MistralConfig, Qwen2Config, Qwen3Config

from modelyard.checkpoints.config_file import MISMATCH, read_config_file, require_activation
from modelyard.checkpoints.rotary import Rotation, read_rotation
from modelyard.checkpoints.safetensors_files import read_checkpoint
from modelyard.checkpoints.unused import Warn, log_warning, report_adapter, report_weights, without
from modelyard.core.errors import LoadError, excerpt
from modelyard.models import llama
from modelyard.models.operations import (
    Attention,
    Decoder,
    Embedding,
    Head,
    HeadNorm,
    Linear,
    Norm,
    Rotary,
)

# Older versions of transformers saved these, which follow from config.json.
_UNNEEDED = ("*.rotary_emb.inv_freq",)
_UNSUPPORTED = (
    *("rope_interleaved", "per_layer_config"),
    *("attention_chunk_size", "dual_chunk_attention_config"),
)
# transformers passes over one family's setting in another's config, though its author may mean it.
_FAMILIES = {
    LlamaConfig: (*_UNSUPPORTED, "sliding_window"),
    MistralConfig: (*_UNSUPPORTED, "attention_bias", "mlp_bias"),
    Qwen2Config: (*_UNSUPPORTED, "mlp_bias"),
    Qwen3Config: (*_UNSUPPORTED, "mlp_bias"),
}
_REMEDY = "Name a Hugging Face folder that holds a Llama, Mistral, Qwen2 or Qwen3 language model."


def read_config(folder: Path) -> Any:
    config = read_config_file(folder, _FAMILIES, _REMEDY)
    require_activation("hidden_act", config.hidden_act)
    if not getattr(config, "is_causal", True):
        raise LoadError("config.json turns is_causal off, which is not supported", _REMEDY)
    heads, shared = config.num_attention_heads, config.num_key_value_heads
    if not 0 < shared <= heads or heads % shared:
        raise LoadError("num_key_value_heads does not divide num_attention_heads", _REMEDY)
    config.head_dim = getattr(config, "head_dim", None) or config.hidden_size // heads
    if config.head_dim % 2:
        raise LoadError(f"head_dim {config.head_dim} is odd, so it cannot be rotated", _REMEDY)
    # Refuse these before any weight is read.
    _rotation(config)
    _windows(config)
    return config


def read_model(folder: Path, config: Any, warn: Warn = log_warning) -> Decoder:
    checkpoint = read_checkpoint(folder, strip_prefix="model.")
    width, inner, layers = config.hidden_size, config.intermediate_size, config.num_hidden_layers
    heads, shared = config.num_attention_heads, config.num_key_value_heads
    channels, epsilon, biased = config.head_dim, config.rms_norm_eps, _biased(config)
    if f"layers.{layers}.input_layernorm.weight" in checkpoint:
        raise LoadError(f"The checkpoint has more layers than config.json's {layers}", MISMATCH)
    frequencies, magnitude = _rotation(config)
    attention = Attention(heads, shared, channels, channels**-0.5 * magnitude**2)
    rotary = Rotary(frequencies, heads + shared)

    def read(name: str, *shape: int) -> Any:
        return checkpoint.require(f"{name}.weight", shape)

    def linear(module: str, inputs: int, activation: str = "", **outputs: int) -> Linear:
        """The projections that `outputs` names, as one."""
        parts = {f"{module}.{part}_proj": count for part, count in outputs.items()}
        weight = np.concatenate([read(name, count, inputs) for name, count in parts.items()])
        if not biased.issuperset(outputs):
            return Linear(weight, None, activation)
        biases = [checkpoint.require(f"{name}.bias", (count,)) for name, count in parts.items()]
        return Linear(weight, np.concatenate(biases), activation)

    def head_norm(module: str) -> HeadNorm:
        weights = [read(f"{module}.{part}_norm", channels) for part in "qk"]
        return HeadNorm(epsilon, np.repeat(weights, [heads, shared], axis=0))

    def block(name: str, window: int | None) -> llama.Block:
        own, mlp = f"{name}.self_attn", f"{name}.mlp"
        return llama.Block(
            Norm(epsilon, read(f"{name}.input_layernorm", width)),
            linear(own, width, q=heads * channels, k=shared * channels, v=shared * channels),
            head_norm(own) if config.model_type == "qwen3" else None,
            rotary,
            replace(attention, window=window),
            linear(own, heads * channels, o=width),
            Norm(epsilon, read(f"{name}.post_attention_layernorm", width)),
            linear(mlp, width, config.hidden_act, gate=inner),
            linear(mlp, width, up=inner),
            linear(mlp, inner, down=width),
        )

    names = "embed_tokens.weight", "lm_head.weight"
    embedding, output = checkpoint.require_tables(
        *names, (config.vocab_size, width), config.tie_word_embeddings
    )
    head = Head(Norm(epsilon, read("norm", width)), Linear(output))
    blocks = [block(f"layers.{n}", window) for n, window in enumerate(_windows(config))]
    report_weights(without(checkpoint.unread(), _UNNEEDED), warn)
    report_adapter(folder, warn)
    weights = llama.Weights(Embedding(embedding), blocks)
    return Decoder(llama.forward, weights, head, layers, attention, config.max_position_embeddings)


def _rotation(config: Any) -> Rotation:
    # transformers gives an original_max_position_embeddings outside them the last word, but late.
    config.standardize_rope_params()
    return read_rotation(config.rope_parameters, config.head_dim, config.max_position_embeddings)


def _biased(config: Any) -> set[str]:
    """The projections that have a bias."""
    if config.model_type == "qwen2":
        return {"q", "k", "v"}
    attention = {"q", "k", "v", "o"} if getattr(config, "attention_bias", False) else set()
    return attention | ({"gate", "up", "down"} if getattr(config, "mlp_bias", False) else set())


def _windows(config: Any) -> list[int | None]:
    """Each layer's. Qwen's classes drop the window unless use_sliding_window is on."""
    window, layers = getattr(config, "sliding_window", None), config.num_hidden_layers
    usual = "full_attention" if window is None else "sliding_attention"
    kinds = getattr(config, "layer_types", None) or [usual] * layers
    for kind in kinds:
        if kind not in ("full_attention", "sliding_attention"):
            raise LoadError(f"layer_types has {excerpt(kind)}, which is not supported", _REMEDY)
        if kind == "sliding_attention" and (window or 0) < 1:
            raise LoadError(
                f"A layer has sliding_attention, but sliding_window is {window}", _REMEDY
            )
    return [window if kind == "sliding_attention" else None for kind in kinds]
