"""The operations as JAX traces them, and the layers as it holds them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from modelyard.backends.xla import attention
from modelyard.backends.xla.arithmetic import ACTIVATIONS, matmul
from modelyard.backends.xla.device import Placement
from modelyard.backends.xla.rows import map_rows
from modelyard.models.operations import (
    Attention,
    Embedding,
    HeadNorm,
    Linear,
    Norm,
    Rotary,
    map_layers,
)

# Each kind of layer: its fields that are arrays, and those that are compiled in.
register_dataclass(Embedding, ["table"], [])
register_dataclass(Linear, ["weight", "bias"], ["activation"])
register_dataclass(Norm, ["weight", "bias"], ["epsilon"])
register_dataclass(HeadNorm, ["weight"], ["epsilon"])
register_dataclass(Rotary, ["frequencies"], ["heads"])
register_dataclass(Attention, ["scale", "bias"], ["heads", "key_value_heads", "channels", "window"])


class Padded(NamedTuple):
    """A batch in one of the compiled shapes, with the same number of tokens in every row."""

    tokens: Any
    positions: Any
    entries: Any = None
    """These three are [rows * tokens]."""
    slots: Any = None
    pages: Any = None
    ends: Any = None
    """How many positions each row's last token sees. 0 for a row of padding."""
    source_pages: Any = None
    source_ends: Any = None
    owners: Any = None
    """For an encoder, [rows, tokens]: which text each token is of, from 1. Padding has 0."""


@dataclass(frozen=True)
class Style:
    dtype: Any
    """Of the products' operands."""
    for_cpu: bool
    norms_in_turn: bool = False
    """Summed over a whole batch, a norm's last bit depends on the batch's size. Rounding to
    bfloat16 would magnify that until a seeded request depended on its neighbours."""
    flips_products: bool = False
    """As `matmul` does for a CPU, which pays for a few rows."""


class TracedOps:
    def __init__(self, style: Style, batch: Padded | None = None, caches: Sequence[Array] = ()):
        self.caches = list(caches)
        self._style, self._layer = style, 0
        self._batch = batch or Padded(None, None)

    def embed(self, layer: Embedding, indices: Array) -> Array:
        return jnp.asarray(layer.table[indices], jnp.float32)

    def linear(self, layer: Linear, hidden: Array) -> Array:
        outputs = matmul(layer.weight, hidden, on_cpu=self._style.flips_products)
        if layer.bias is not None:
            outputs += layer.bias
        return ACTIVATIONS[layer.activation](outputs) if layer.activation else outputs

    def norm(self, layer: Norm, hidden: Array) -> Array:
        def standardize(token: Array) -> Array:
            centred = token if layer.bias is None else token - token.mean()
            return centred * lax.rsqrt(jnp.square(centred).mean() + layer.epsilon)

        scaled: Array = map_rows(standardize, hidden, in_turn=self._style.norms_in_turn)
        scaled *= layer.weight
        return scaled if layer.bias is None else jnp.add(scaled, layer.bias)

    def norm_heads(self, layer: HeadNorm, projected: Array) -> Array:
        def standardize(heads: Array) -> Array:
            return heads * lax.rsqrt(jnp.square(heads).mean(-1, keepdims=True) + layer.epsilon)

        count, channels = layer.weight.shape
        heads = projected.reshape(len(projected), -1, channels)
        scaled = map_rows(standardize, heads[:, :count], in_turn=self._style.norms_in_turn)
        return heads.at[:, :count].set(scaled * layer.weight).reshape(projected.shape)

    def rotate(self, layer: Rotary, projected: Array) -> Array:
        angles = self._batch.positions[:, None, None] * layer.frequencies
        heads = projected.reshape(len(projected), -1, 2 * len(layer.frequencies))
        first, second = jnp.split(heads[:, : layer.heads], 2, axis=-1)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        turned = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
        return heads.at[:, : layer.heads].set(turned).reshape(projected.shape)

    def attend(self, layer: Attention, projected: Array) -> Array:
        batch = self._batch
        if batch.owners is not None:
            dtype = jnp.float32 if self._style.for_cpu else self._style.dtype
            return attention.attend_within_texts(layer, projected, batch.owners, dtype)
        queries, keys_values = jnp.split(projected, [layer.heads * layer.channels], axis=1)
        self.store_source(layer, keys_values)
        return self._attend(layer, queries, batch.positions, batch.pages, batch.ends)

    def store_source(self, layer: Attention, keys_values: Array) -> None:
        keys_values = keys_values.reshape(-1, 2, layer.key_value_heads, layer.channels)
        cache = self.caches[self._layer]
        self.caches[self._layer] = attention.store(cache, keys_values, self._batch.entries)

    def attend_source(self, layer: Attention, queries: Array) -> Array:
        batch = self._batch
        # From its last position, causal attention sees the whole source.
        last = jnp.repeat(batch.source_ends - 1, len(queries) // len(batch.ends))
        return self._attend(layer, queries, last, batch.source_pages, batch.source_ends)

    def layers(self, run: Callable[..., Array], blocks: Sequence[Any], hidden: Array) -> Array:
        for self._layer, block in enumerate(blocks):
            hidden = run(self, block, hidden)
        return hidden

    def _attend(
        self, layer: Attention, queries: Array, positions: Array, pages: Array, ends: Array
    ) -> Array:
        by_row = (queries * layer.scale).reshape(len(ends), -1, layer.heads, layer.channels)
        rows = by_row, positions.reshape(len(ends), -1), pages, ends
        cache = self.caches[self._layer]
        if not self._style.for_cpu:
            attend_row = partial(attention.attend_at_once, layer, cache)
            return jax.vmap(attend_row)(*rows).reshape(queries.shape)
        # XLA runs a loop on one core, but two loops side by side. `jit` traces equal halves once.
        attend_row = partial(attention.attend_by_page, layer, cache)
        attend_rows = jax.jit(partial(map_rows, attend_row, in_turn=True))
        halves = zip(*(jnp.array_split(part, min(len(ends), 2)) for part in rows), strict=True)
        return jnp.concatenate([attend_rows(*half) for half in halves]).reshape(queries.shape)


def put_layers(tree: Any, placement: Placement) -> Any:
    """Move a model's layers to its devices. On a CPU, embeddings stay with the tokens."""
    matrices: dict[int, Any] = {}

    def put(array: Any) -> Any:
        if array is None:
            return None
        return jax.device_put(np.asarray(array, np.float32), placement.everywhere)

    def put_matrix(layer: Any) -> Any:
        if not isinstance(layer, Linear):
            return layer
        matrices[id(layer.weight)] = weight = placement.put(layer.weight, placement.dtype)
        return Linear(weight, put(layer.bias), layer.activation)

    def put_other(layer: Any) -> Any:
        match layer:
            case Embedding(table) if not placement.whole_steps:
                is_tied = id(table) in matrices and placement.shares_host_memory
                return Embedding(np.asarray(matrices[id(table)]) if is_tied else table)
            case Embedding(table):
                is_tied = id(table) in matrices
                return Embedding(matrices[id(table)] if is_tied else placement.put(table))
            case Linear():
                return layer
        return jax.tree.map(put, layer)

    # Matrices first, so that a table which is tied to one is held once.
    return map_layers(put_other, map_layers(put_matrix, tree))
