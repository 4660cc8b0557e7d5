"""Each kernel against NumPy in float64."""

import math

import numpy as np
import pytest

from modelyard.runtimes.int8.attention import Cache, Spans, whole_texts
from modelyard.runtimes.int8.dense import Dense
from modelyard.runtimes.int8.elementwise import ACTIVATIONS, Norm, activate


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def quantized(weight, bias, sample):
    dense = Dense(weight, bias)
    dense(sample)
    dense.quantize()
    return dense


def relative_error(ours, exact):
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (7, 15), (33, 65), (256, 300)])
def test_a_product_is_close_and_no_row_depends_on_its_batch(inputs, outputs):
    weight, bias, rows = normal(outputs, inputs), normal(outputs, seed=1), normal(99, inputs)
    dense = quantized(weight, bias, normal(50, inputs, seed=2))
    together = dense(rows)
    assert relative_error(together, rows.astype(float) @ weight.T + bias) < 0.01
    for count in (1, 2, 3, 4, 5, 48, 49):
        np.testing.assert_array_equal(dense(rows[-count:]), together[-count:])


def test_a_few_very_large_inputs_do_not_spoil_the_product():
    sizes = np.where(np.arange(256) < 20, 1000, 1).astype(np.float32)
    weight, rows = normal(64, 256) / sizes, normal(20, 256, seed=1) * sizes
    dense = quantized(weight, None, normal(200, 256, seed=2) * sizes)
    steps = np.abs(weight).max(1, keepdims=True) / 127
    plainly_rounded = np.rint(weight / steps) * steps
    assert relative_error(rows @ plainly_rounded.T, rows @ weight.T) > 0.05
    assert relative_error(dense(rows), rows @ weight.T) < 0.02


@pytest.mark.parametrize("size", [0, 1e-20, 1, 1e30])
def test_the_largest_possible_sum_does_not_overflow(size):
    weight, rows = np.ones((2, 16384), np.float32), np.full((1, 16384), size, np.float32)
    dense = quantized(weight, None, np.zeros((1, 16384), np.float32))
    np.testing.assert_allclose(dense(rows), 16384 * size, rtol=2e-3)


@pytest.mark.parametrize("damage", [np.nan, np.inf])
def test_a_row_that_is_not_finite_stays_so_and_harms_no_other(damage):
    dense, rows = quantized(normal(8, 8), None, normal(20, 8)), normal(3, 8, seed=1)
    healthy = dense(rows)
    rows[1, 5] = damage
    outputs = dense(rows)
    assert np.isnan(outputs[1]).all()
    np.testing.assert_array_equal(outputs[::2], healthy[::2])


def tanh_gelu(x):
    return x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("relu", lambda x: max(x, 0)),
        ("gelu", lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2)))),
        ("gelu_new", tanh_gelu),
        ("silu", lambda x: x / (1 + math.exp(-x))),
        ("tanh", math.tanh),
    ],
)
def test_an_activation_follows_its_formula(name, exact):
    values = np.array([*np.linspace(-12, 12, 997), -500, 0, 500, np.nan], np.float32)
    expected = [exact(float(x)) for x in values]
    activate(values, ACTIVATIONS[name])
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5)


def test_a_norm_centres_only_if_it_has_a_bias():
    hidden, weight, bias = normal(5, 37) + 3, normal(37, seed=1), normal(37, seed=2)
    layer = (hidden - hidden.mean(1, keepdims=True)) / np.sqrt(hidden.var(1, keepdims=True) + 0.1)
    root_mean = hidden / np.sqrt((hidden**2).mean(1, keepdims=True) + 0.1)
    np.testing.assert_allclose(Norm(0.1, weight, bias)(hidden), layer * weight + bias, atol=1e-5)
    np.testing.assert_allclose(Norm(0.1, weight)(hidden), root_mean * weight, atol=1e-5)


def attention(projected, bias):
    """One text, three heads. `bias` is [heads, queries, keys]."""
    queries, keys, values = projected.astype(float).reshape(-1, 3, 3, 5).transpose(1, 2, 0, 3)
    shares = np.exp(0.5 * queries @ keys.swapaxes(1, 2) + bias)
    return (shares / shares.sum(2, keepdims=True) @ values).swapaxes(0, 1).reshape(-1, 15)


def test_a_token_attends_to_its_own_text_with_a_bias_by_distance():
    projected, by_distance = normal(10, 45), normal(3, 5, seed=1)
    cache, spans = Cache(10, 3, 15), whole_texts(np.array([1, 6, 3]))
    cache.store(projected, spans)
    expected = []
    for text in np.split(projected, [1, 7]):
        ahead = np.arange(len(text)) - np.arange(len(text))[:, None]
        expected.append(attention(text, by_distance[:, ahead.clip(-2, 2) + 2]))
    mixed = cache.attend(projected, spans, 0.5, by_distance)
    np.testing.assert_allclose(mixed, np.concatenate(expected), atol=1e-4)


def test_a_copied_slot_attends_to_the_earlier_tokens_alone():
    projected, positions, cache = normal(6, 45), np.arange(6), Cache(16, 3, 15)
    cache.store(projected, Spans(np.zeros(6, int), positions + 1, positions))
    cache.copy(0, 8, 6)
    mixed = cache.attend(projected, Spans(np.full(6, 8), positions + 1, positions), 0.5)
    np.testing.assert_allclose(
        mixed, attention(projected, np.triu(np.full(6, -np.inf), 1)), 0, 1e-4
    )
