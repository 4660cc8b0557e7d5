"""xla/sampling.py's method and random numbers, for logits that are in NumPy already.

On a CPU, XLA makes a pass over the vocabulary for each operation, and takes the rows in turn.
"""

from typing import Any

import numpy as np
from numba import prange

from modelyard.backends.int8.elementwise import exp, f32
from modelyard.backends.int8.jit import inlined, kernel
from modelyard.backends.xla.choosing import likeliest
from modelyard.backends.xla.sampling import GROUP, NO_TOKEN, Sampling
from modelyard.core.tensors import Tensor
from modelyard.generation.sampling import COLDEST

u32 = np.uint32  # Numba widens every integer result, so each is cut back
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_NEGLIGIBLE = -80  # below this, `exp` nears the floats that are slow
_ONE_AS_BITS = int(f32(1).view(np.int32))


def sample(logits: Any, sampling: Sampling) -> Tensor:
    """[rows, vocabulary] -> [rows]."""
    logits = np.require(logits, requirements=["C", "W"])
    tokens = likeliest(logits)
    _draw_rows(logits, tokens, *sampling)
    return tokens


@inlined
def _threefry(key: tuple[Any, Any], counter: Any) -> tuple[Any, Any]:
    """Threefry-2x32-20, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3"."""
    words = key[0], key[1], u32(key[0] ^ key[1] ^ 0x1BD11BDA)
    first, second = words[0], u32(counter + words[1])
    for turn in range(1, 6):
        for bits in _ROTATIONS[(turn - 1) % 2]:
            first = u32(first + second)
            second = u32(u32(second << bits | second >> 32 - bits) ^ first)
        first, second = u32(first + words[turn % 3]), u32(second + words[(turn + 1) % 3] + turn)
    return first, second


@inlined
def _race(weights: Tensor, floor: Any, key: tuple[Any, Any], first_clock: int) -> int:
    """Draws one of the weights above the floor, in proportion to it."""
    winner, fastest = 0, f32(0)
    for number, weight in enumerate(weights):
        if weight > floor:
            high, low = _threefry(key, first_clock + number)
            uniform = max(f32((high ^ low) >> 9) * f32(2**-23), f32(1e-10))
            speed = weight / -np.log(uniform)
            if speed > fastest:
                winner, fastest = number, speed
    return winner


@kernel("f4[::1](f4[:, ::1], f4)")
def _masses_above(groups: Tensor, floor: np.float32) -> Tensor:
    masses = np.empty(len(groups), np.float32)
    for group in range(len(groups)):
        mass = f32(0)
        for n in range(groups.shape[1]):
            mass += groups[group, n] if groups[group, n] > floor else f32(0)
        masses[group] = mass
    return masses


@kernel("f4(i4[::1], i4)")
def _below_the_largest(bits: Tensor, k: int) -> np.float32:
    """A floor under the k largest weights and their ties, by bisection on their bits."""
    low, high = 0, _ONE_AS_BITS if k > 0 else 0
    while high - low > 1:
        middle, above = np.int32((low + high) // 2), 0
        for n in range(len(bits)):
            above += bits[n] > middle
        low, high = (int(middle), high) if above >= k else (low, int(middle))
    return np.int32(low).view(f32)


@kernel("i8(f4[::1], f4, u4[::1], u4, f4, f4, i4)")
def _draw(
    logits: Tensor, peak: float, seed: Tensor, index: int, heat: float, top_p: float, top_k: int
) -> int:
    weights = np.zeros(len(logits) + -len(logits) % GROUP, np.float32)
    for n in range(len(logits)):
        exponent = (logits[n] - peak) / heat
        weights[n] = exp(exponent) if exponent > f32(_NEGLIGIBLE) else f32(0)
    groups, floor = weights.reshape(-1, GROUP), _below_the_largest(weights.view(np.int32), top_k)
    masses = _masses_above(groups, floor)
    nucleus, attempt = top_p * masses.sum(), 0
    while True:
        key = _threefry((seed[0], seed[1]), u32(index << 12 | attempt))
        group = _race(masses, f32(0), key, GROUP)
        token: int = group * GROUP + _race(groups[group], floor, key, 0)
        if top_p >= 1:
            return token
        floor, attempt = weights[token], attempt + 1
        masses = _masses_above(groups, floor)
        if masses.sum() < nucleus or masses.sum() == 0:
            return token


@kernel("void(f4[:, ::1], i4[::1], u4[:, ::1], u4[::1], f4[::1], f4[::1], i4[::1])", parallel=True)
def _draw_rows(
    logits: Tensor,
    tokens: Tensor,
    seed: Tensor,
    index: Tensor,
    temperature: Tensor,
    top_p: Tensor,
    top_k: Tensor,
) -> None:
    """`tokens` comes with each row's likeliest."""
    for row in prange(len(logits)):
        if temperature[row] >= COLDEST and tokens[row] != NO_TOKEN:
            settings = seed[row], index[row], temperature[row], top_p[row], top_k[row]
            tokens[row] = _draw(logits[row], logits[row, tokens[row]], *settings)
