"""From tensors under their Hugging Face names to T5's weights."""

from pathlib import Path
from typing import Protocol

import numpy as np

from modelyard.checkpoints.config_file import MISMATCH
from modelyard.checkpoints.safetensors_files import read_checkpoint
from modelyard.checkpoints.t5.config import Config, read_config
from modelyard.checkpoints.t5.t5x_format import NativeCheckpoint, find_checkpoint
from modelyard.checkpoints.t5.t5x_names import T5xTensors
from modelyard.checkpoints.unused import Warn, log_warning, report_weights, without
from modelyard.core.errors import LoadError
from modelyard.core.tensors import Tensor
from modelyard.models import t5
from modelyard.models.operations import Attention, Decoder, Embedding, Head, Linear, Norm
from modelyard.models.positions import relative_bias

# The first conversions from Mesh-TensorFlow hold this, and transformers does not read it either.
_UNNEEDED = ("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",)


class Tensors(Protocol):
    def __contains__(self, name: object) -> bool: ...

    def require(self, name: str, shape: tuple[int, ...]) -> Tensor: ...

    def unread(self) -> list[str]: ...


def open_checkpoint(path: Path) -> tuple[Config, Tensors]:
    if (path / "config.json").is_file():
        return read_config(path), read_checkpoint(path)
    tensors = T5xTensors(NativeCheckpoint(find_checkpoint(path)))
    return tensors.config(), tensors


def read_model(tensors: Tensors, config: Config, warn: Warn = log_warning) -> Decoder:
    width, heads, inner = config.d_model, config.num_heads, config.num_heads * config.d_kv
    depths = {"encoder": config.num_layers, "decoder": config.decoder_layers}
    for stack, layers in depths.items():
        if f"{stack}.block.{layers}.layer.0.layer_norm.weight" in tensors:
            raise LoadError(
                f"The checkpoint's {stack} has more layers than config.json's {layers}", MISMATCH
            )

    def read(name: str, *shape: int) -> Tensor:
        return tensors.require(f"{name}.weight", shape)

    def norm(name: str, scale: float = 1) -> Norm:
        return Norm(config.layer_norm_epsilon, read(name, width).astype(np.float32) * scale)

    def joined(module: str, parts: str) -> Linear:
        return Linear(np.concatenate([read(f"{module}.{part}", inner, width) for part in parts]))

    def sublayer(name: str, module: str, parts: str, attention: Attention) -> t5.AttentionSublayer:
        inward = joined(f"{name}.{module}", parts)
        outward = Linear(read(f"{name}.{module}.o", width, inner))
        return t5.AttentionSublayer(norm(f"{name}.layer_norm"), inward, attention, outward)

    def feed_forward(name: str) -> t5.FeedForward:
        module, shape = f"{name}.DenseReluDense", (config.d_ff, width)
        expand = read(f"{module}.wi_0" if config.is_gated else f"{module}.wi", *shape)
        return t5.FeedForward(
            norm(f"{name}.layer_norm"),
            Linear(expand, activation=config.activation),
            Linear(read(f"{module}.wi_1", *shape)) if config.is_gated else None,
            Linear(read(f"{module}.wo", *shape[::-1])),
        )

    def self_attention(stack: str) -> Attention:
        name = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        table = read(name, config.relative_attention_num_buckets, heads)
        reach = config.relative_attention_max_distance
        bias = relative_bias(table, reach, causal=stack == "decoder")
        return Attention(heads, heads, config.d_kv, bias=bias)

    own, cross = self_attention("encoder"), Attention(heads, heads, config.d_kv)
    encoder = [
        t5.EncoderBlock(
            sublayer(f"{block}.layer.0", "SelfAttention", "qkv", own),
            feed_forward(f"{block}.layer.1"),
        )
        for block in (f"encoder.block.{layer}" for layer in range(depths["encoder"]))
    ]
    own = self_attention("decoder")
    blocks = [f"decoder.block.{layer}" for layer in range(depths["decoder"])]
    sources = [
        t5.SourceProjection(joined(f"{block}.layer.1.EncDecAttention", "kv"), cross)
        for block in blocks
    ]
    decoder = [
        t5.DecoderBlock(
            sublayer(f"{block}.layer.0", "SelfAttention", "qkv", own),
            sublayer(f"{block}.layer.1", "EncDecAttention", "q", cross),
            feed_forward(f"{block}.layer.2"),
        )
        for block in blocks
    ]

    source_tokens, tokens, output = _read_tables(tensors, config)
    scale = width**-0.5 if config.scales_output else 1
    head = Head(norm("decoder.final_layer_norm", scale), Linear(output))
    encoder_norm = norm("encoder.final_layer_norm")
    report_weights(without(tensors.unread(), _UNNEEDED), warn)
    weights = t5.Weights(
        Embedding(source_tokens), encoder, encoder_norm, sources, Embedding(tokens), decoder
    )
    return Decoder(t5.forward, weights, head, len(decoder), cross, config.n_positions, t5.encode)


def _read_tables(tensors: Tensors, config: Config) -> tuple[Tensor, Tensor, Tensor]:
    """The encoder's, the decoder's and the head's. A tied one is saved under any of its names."""
    shape = config.vocab_size, config.d_model
    names = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]
    saved = next((name for name in names if name in tensors), names[0])
    shared = tensors.require(saved, shape)

    def table(name: str) -> Tensor:
        """Like transformers, tie only what was saved with equal values."""
        if name == saved or name not in tensors:
            return shared
        own = tensors.require(name, shape)
        return shared if np.array_equal(own, shared) else own

    head = "lm_head.weight"
    output = table(head) if config.tie_word_embeddings else tensors.require(head, shape)
    return table(names[1]), table(names[2]), output
