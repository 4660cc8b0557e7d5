"""Products and activations."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from modelyard.backends.xla.device import EXACT, has_amx

_LEAST_AMX_ROWS = 4

_tanh_gelu = partial(jax.nn.gelu, approximate=True)


def _exact_gelu(inputs: Array) -> Array:
    """jax.nn.gelu's exact form goes through erfc, which costs several times more than erf."""
    return 0.5 * inputs * (1 + lax.erf(inputs * 0.5**0.5))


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


def product(subscripts: str, left: Array, right: Array) -> Array:
    """An einsum that sums in float32, and rounds no operand."""
    return jnp.einsum(subscripts, left, right, precision=EXACT, preferred_element_type=jnp.float32)


def matmul(weight: Array, inputs: Array, *, on_cpu: bool) -> Array:
    """[out, in] and [tokens, in] -> [tokens, out], in float32."""
    inputs = inputs.astype(weight.dtype)
    if on_cpu and weight.dtype == jnp.float32:
        # The CPU backend repacks the right operand at every call, so that should be the small
        # one. The barrier stops XLA from folding the transpose back into the product.
        # In bfloat16 it would convert the weights to float32 first, which loses the gain.
        flipped: Array = lax.optimization_barrier(product("oi,ti->ot", weight, inputs)).T
        return flipped
    if on_cpu and len(inputs) < _LEAST_AMX_ROWS and has_amx():
        # Fewer rows get a kernel that sums in another order, so a row would depend on its batch.
        padded = jnp.pad(inputs, [(0, _LEAST_AMX_ROWS - len(inputs)), (0, 0)])
        whole: Array = lax.optimization_barrier(product("ti,oi->to", padded, weight))
        return whole[: len(inputs)]
    return product("ti,oi->to", inputs, weight)
