"""BERT: Devlin and others, "Pre-training of deep bidirectional transformers".

DistilBERT, RoBERTa and MPNet differ from it only in their weights and positions.
"""

from typing import NamedTuple

from modelyard.models.operations import Array, Attention, Embedding, Inputs, Linear, Norm, Ops


class Block(NamedTuple):
    query_key_value: Linear
    attention: Attention
    attention_out: Linear
    attention_norm: Norm
    up: Linear
    down: Linear
    output_norm: Norm


class Weights(NamedTuple):
    tokens: Embedding
    positions: Embedding
    """With token type 0 added in. Then, if the model has a type 1, all again with that."""
    norm: Norm
    blocks: list[Block]


def forward(ops: Ops, weights: Weights, batch: Inputs) -> Array:
    hidden = ops.embed(weights.tokens, batch.tokens) + ops.embed(weights.positions, batch.positions)
    return ops.layers(_block, weights.blocks, ops.norm(weights.norm, hidden))


def forward_some(ops: Ops, weights: Weights, batch: Inputs, wanted: Array) -> Array:
    """`forward(...)[wanted]`. After the last attention, no token needs another's state."""
    *blocks, last = weights.blocks
    hidden = forward(ops, weights._replace(blocks=blocks), batch)
    return _after_attention(ops, last, hidden[wanted], _attend(ops, last, hidden)[wanted])


def _block(ops: Ops, block: Block, hidden: Array) -> Array:
    return _after_attention(ops, block, hidden, _attend(ops, block, hidden))


def _attend(ops: Ops, block: Block, hidden: Array) -> Array:
    return ops.attend(block.attention, ops.linear(block.query_key_value, hidden))


def _after_attention(ops: Ops, block: Block, hidden: Array, attended: Array) -> Array:
    hidden += ops.linear(block.attention_out, attended)
    hidden = ops.norm(block.attention_norm, hidden)

    hidden += ops.linear(block.down, ops.linear(block.up, hidden))
    return ops.norm(block.output_norm, hidden)
