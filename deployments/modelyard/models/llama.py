"""Llama: Touvron and others, "Llama 2: open foundation and fine-tuned chat models".

GPT-2's shape, with RMS norms, rotary positions, grouped-query attention and a gated MLP.
Mistral adds a sliding window, Qwen2 biases, and Qwen3 a norm of each query and key.
"""

from typing import NamedTuple

from modelyard.models.operations import (
    Array,
    Attention,
    Embedding,
    HeadNorm,
    Inputs,
    Linear,
    Norm,
    Ops,
    Rotary,
)


class Block(NamedTuple):
    attention_norm: Norm
    query_key_value: Linear
    query_key_norm: HeadNorm | None
    rotary: Rotary
    attention: Attention
    attention_out: Linear
    feed_forward_norm: Norm
    gate: Linear
    up: Linear
    down: Linear


class Weights(NamedTuple):
    tokens: Embedding
    blocks: list[Block]


def forward(ops: Ops, weights: Weights, batch: Inputs) -> Array:
    return ops.layers(_block, weights.blocks, ops.embed(weights.tokens, batch.tokens))


def _block(ops: Ops, block: Block, hidden: Array) -> Array:
    projected = ops.linear(block.query_key_value, ops.norm(block.attention_norm, hidden))
    if block.query_key_norm:
        projected = ops.norm_heads(block.query_key_norm, projected)
    attended = ops.attend(block.attention, ops.rotate(block.rotary, projected))
    hidden += ops.linear(block.attention_out, attended)

    normed = ops.norm(block.feed_forward_norm, hidden)
    hidden += ops.linear(block.down, ops.linear(block.gate, normed) * ops.linear(block.up, normed))
    return hidden
