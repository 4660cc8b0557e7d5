"""A layer's paged cache of keys and values, and three ways to attend."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from modelyard.backends.xla.arithmetic import product
from modelyard.generation.pages import PAGE
from modelyard.models.operations import Attention


def cache_layout(pages: int, layer: Attention, dtype: Any) -> Any:
    """[page, key or value, head, position, channel].

    bfloat16 is held as its bits: to slice or update a bfloat16 array, XLA's CPU backend converts
    the whole of it.
    """
    shape = (pages, 2, layer.key_value_heads, PAGE, layer.channels)
    return jax.ShapeDtypeStruct(shape, jnp.uint16 if dtype == jnp.bfloat16 else dtype)


def store(cache: Array, keys_values: Array, entries: Array) -> Array:
    """Write [tokens, 2, heads, channels]. Padding is aimed past the last page, and dropped."""
    page, place = jnp.divmod(entries, PAGE)
    bits = lax.bitcast_convert_type(keys_values.astype(_held_dtype(cache)), cache.dtype)
    return cache.at[page, :, :, place].set(bits, mode="drop")


def attend_by_page(
    layer: Attention, cache: Array, queries: Array, positions: Array, pages: Array, end: Array
) -> Array:
    """For a CPU: one row's queries, [tokens, heads, channels], with a running softmax.

    It reads only the row's own pages, in an order that its neighbours cannot change.
    """
    grouped = _by_key_value_head(layer, queries)

    def read_page(number: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, total, mixed = state
        keys, values = (
            _floats(cache[pages[number], part]).astype(jnp.float32) for part in range(2)
        )
        held = number * PAGE + jnp.arange(PAGE)
        scores = _scores(layer, grouped, keys, positions, held, end)
        new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
        shares, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        return (
            new_peak,
            total * decay + shares.sum(-1, keepdims=True),
            mixed * decay + _mix(shares, values, held < end),
        )

    zeros = jnp.zeros((*grouped.shape[:2], 1))
    # The peak is finite, since a window may hide all of the first page from the later queries.
    initial = (zeros - 1e30, zeros + 1, jnp.zeros_like(grouped))
    first = jnp.maximum(positions[0] + 1 - layer.window, 0) // PAGE if layer.window else 0
    _, total, mixed = lax.fori_loop(first, (end + PAGE - 1) // PAGE, read_page, initial)
    return _by_token(layer, mixed / total)


def attend_at_once(
    layer: Attention, cache: Array, queries: Array, positions: Array, pages: Array, end: Array
) -> Array:
    """The same for an accelerator: every page of the table, with no loop, in the cache's type."""
    keys, values = (
        _floats(cache[pages, part])
        .swapaxes(0, 1)
        .reshape(layer.key_value_heads, -1, layer.channels)
        for part in range(2)
    )
    held, grouped = jnp.arange(keys.shape[1]), _by_key_value_head(layer, queries)
    scores = _scores(layer, grouped.astype(keys.dtype), keys, positions, held, end)
    shares = jax.nn.softmax(scores).astype(values.dtype)
    return _by_token(layer, _mix(shares, values, held < end))


def attend_within_texts(layer: Attention, projected: Array, owners: Array, dtype: Any) -> Array:
    """For an encoder. `owners` is [rows, tokens], and a token sees only those of its owner."""
    projected = projected.reshape(*owners.shape, 3, layer.heads, layer.channels)
    queries, keys, values = projected.transpose(2, 0, 3, 1, 4)
    scores = product("rhqc,rhkc->rhqk", (queries * layer.scale).astype(dtype), keys.astype(dtype))
    if layer.bias is not None:
        places = jnp.arange(owners.shape[1])
        scores += _bias(layer.bias, places, places)
    is_visible = owners[:, None, :, None] == owners[:, None, None, :]
    shares = jax.nn.softmax(scores + jnp.where(is_visible, 0, -1e30))
    mixed = product("rhqk,rhkc->rhqc", shares.astype(dtype), values.astype(dtype))
    return mixed.transpose(0, 2, 1, 3).reshape(owners.size, -1)


def _scores(
    layer: Attention, queries: Array, keys: Array, positions: Array, held: Array, end: Array
) -> Array:
    """[key-value heads, queries, keys]. `held` has the keys' positions."""
    scores = product("hqc,hkc->hqk", queries, keys)
    if layer.bias is not None:
        scores += _bias(layer.bias, positions, held).reshape(scores.shape)
    positions = jnp.tile(positions, layer.heads // layer.key_value_heads)[:, None]
    is_visible = held <= jnp.minimum(positions, end - 1)
    if layer.window:
        is_visible &= held > positions - layer.window
    return jnp.where(is_visible, scores, -jnp.inf)


def _mix(shares: Array, values: Array, is_written: Array) -> Array:
    # What the page's last owner left may be NaN, which a share of zero would not hide.
    return product("hqk,hkc->hqc", shares, jnp.where(is_written[:, None], values, 0))


def _bias(table: Array, query_positions: Array, key_positions: Array) -> Array:
    reach = table.shape[1] // 2
    return table[:, jnp.clip(key_positions - query_positions[:, None], -reach, reach) + reach]


def _by_key_value_head(layer: Attention, queries: Array) -> Array:
    """The query heads that share keys become more queries of one head."""
    return queries.swapaxes(0, 1).reshape(layer.key_value_heads, -1, layer.channels)


def _by_token(layer: Attention, mixed: Array) -> Array:
    return mixed.reshape(layer.heads, -1, layer.channels).swapaxes(0, 1)


def _floats(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, _held_dtype(bits))


def _held_dtype(cache: Array) -> Any:
    return jnp.bfloat16 if cache.dtype == jnp.uint16 else cache.dtype
