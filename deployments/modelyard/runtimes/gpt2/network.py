"""GPT-2's arithmetic, as pure functions.

Work comes as rows. A row is a run of tokens from one slot: one token when decoding, a tile of a
prompt when prefilling. One compiled `block` serves every layer, which keeps start-up short.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from modelyard.runtimes.jax_common.device import EXACT
from modelyard.runtimes.jax_common.rows import map_rows

PAGE = 32
"""Attention reads the cache this many positions at a time, and stops at the row's last page."""

_tanh_gelu = partial(jax.nn.gelu, approximate=True)
_exact_gelu = partial(jax.nn.gelu, approximate=False)
ACTIVATIONS: dict[str, Any] = {
    "gelu_new": _tanh_gelu,
    "gelu_fast": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "gelu": _exact_gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "tanh": jnp.tanh,
}


@dataclass(frozen=True)
class Architecture:
    heads: int
    epsilon: float
    activation: str
    on_cpu: bool


class Affine(NamedTuple):
    weight: Array  # [out, in] in the matmul dtype; [width] in float32 for a layer norm
    bias: Array  # [out], float32


class Block(NamedTuple):
    attention_norm: Affine
    query_key_value: Affine
    attention_out: Affine
    feed_forward_norm: Affine
    expand: Affine
    contract: Affine
    attention_scale: Array


class Head(NamedTuple):
    norm: Affine
    weight: Array  # [vocabulary, width]


class Rows(NamedTuple):
    slot: Array  # [rows]
    start: Array  # [rows], the position of the row's first token
    length: Array  # [rows], how many of its tokens are real; 0 for a row of padding


def cache_layout(slots: int, positions: int, heads: int, width: int, dtype: Any) -> Any:
    """One layer's keys and values: [slot, page, key or value, head, position, channel].

    bfloat16 is held as its bits: to slice or update a bfloat16 array, XLA's CPU backend converts
    the whole of it.
    """
    shape = (slots, -(-positions // PAGE), 2, heads, PAGE, width // heads)
    return jax.ShapeDtypeStruct(shape, jnp.uint16 if dtype == jnp.bfloat16 else dtype)


def block(
    architecture: Architecture, weights: Block, cache: Array, hidden: Array, rows: Rows
) -> tuple[Array, Array]:
    """One layer. `hidden` is [rows * tokens, width] in float32. Returns it and the cache."""
    count, dtype = len(rows.slot), weights.expand.weight.dtype
    normed = _normalize(architecture, weights.attention_norm, hidden)
    projected = _dense(architecture, weights.query_key_value, normed)
    projected = projected.reshape(count, len(hidden) // count, 3, architecture.heads, -1)

    cache = _store(cache, projected[:, :, 1:].astype(dtype), rows)
    queries = projected[:, :, 0] * weights.attention_scale
    attended = map_rows(partial(_attend, cache, dtype), queries, rows, in_turn=architecture.on_cpu)
    hidden += _dense(architecture, weights.attention_out, attended.reshape(hidden.shape))

    normed = _normalize(architecture, weights.feed_forward_norm, hidden)
    expanded = ACTIVATIONS[architecture.activation](_dense(architecture, weights.expand, normed))
    return hidden + _dense(architecture, weights.contract, expanded), cache


def head(architecture: Architecture, weights: Head, hidden: Array) -> Array:
    """[tokens, width] -> logits, [tokens, vocabulary]."""
    return _matmul(architecture, weights.weight, _normalize(architecture, weights.norm, hidden))


def _store(cache: Array, keys_values: Array, rows: Rows) -> Array:
    offsets = jnp.arange(keys_values.shape[1])
    page, place = jnp.divmod(rows.start[:, None] + offsets, PAGE)
    # Padding is aimed past the last slot, and dropped.
    slot = jnp.where(offsets < rows.length[:, None], rows.slot[:, None], len(cache))
    bits = lax.bitcast_convert_type(keys_values, cache.dtype)
    return cache.at[slot, page, :, :, place].set(bits, mode="drop")


def _attend(cache: Array, dtype: Any, queries: Array, row: Rows) -> Array:
    """Causal attention for one row's queries, [tokens, heads, channels], with a running softmax.

    The order of the sums depends on the row alone, so its neighbours cannot change its rounding.
    """
    queries = queries.swapaxes(0, 1)
    positions = row.start + jnp.arange(queries.shape[1])
    end = row.start + row.length

    def read_page(page: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, total, mixed = state
        keys, values = (
            lax.bitcast_convert_type(cache[row.slot, page, part], dtype).astype(jnp.float32)
            for part in range(2)
        )
        held = page * PAGE + jnp.arange(PAGE)
        # What the slot's last owner left may be NaN, which a weight of zero would not hide.
        values = jnp.where(held[:, None] < end, values, 0)
        scores = jnp.einsum("hqc,hkc->hqk", queries, keys, precision=EXACT)
        scores = jnp.where(held <= positions[:, None], scores, -jnp.inf)
        new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
        shares, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        return (
            new_peak,
            total * decay + shares.sum(-1, keepdims=True),
            mixed * decay + jnp.einsum("hqk,hkc->hqc", shares, values, precision=EXACT),
        )

    zeros = jnp.zeros((*queries.shape[:2], 1))
    initial = (zeros - jnp.inf, zeros + 1, jnp.zeros_like(queries))
    _, total, mixed = lax.fori_loop(0, (end + PAGE - 1) // PAGE, read_page, initial)
    attended: Array = (mixed / total).swapaxes(0, 1)
    return attended


def _normalize(architecture: Architecture, norm: Affine, hidden: Array) -> Array:
    def standardize(token: Array) -> Array:
        centred = token - token.mean()
        return centred * lax.rsqrt(jnp.square(centred).mean() + architecture.epsilon)

    # Summed over a whole batch, the last bit depends on the batch's size. Rounding to bfloat16
    # would magnify that until a seeded request depended on its neighbours.
    standardized: Array = map_rows(standardize, hidden, in_turn=architecture.on_cpu)
    return standardized * norm.weight + norm.bias


def _dense(architecture: Architecture, layer: Affine, inputs: Array) -> Array:
    return _matmul(architecture, layer.weight, inputs) + layer.bias


def _matmul(architecture: Architecture, weight: Array, inputs: Array) -> Array:
    multiply = partial(jnp.einsum, precision=EXACT, preferred_element_type=jnp.float32)
    inputs = inputs.astype(weight.dtype)
    if architecture.on_cpu and weight.dtype == jnp.float32:
        # The CPU backend repacks the right operand at every call, so that should be the small
        # one. The barrier stops XLA from folding the transpose back into the product.
        # In bfloat16 it would convert the weights to float32 first, which loses the gain.
        flipped: Array = lax.optimization_barrier(multiply("oi,ti->ot", weight, inputs)).T
        return flipped
    return multiply("ti,oi->to", inputs, weight)
