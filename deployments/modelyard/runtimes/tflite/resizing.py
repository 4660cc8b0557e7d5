"""Whether a graph takes other numbers of rows than it declares, found by trying it.

A file's own word is no guide: many that declare one row resize well, and many that declare any
number have one row baked into a reshape.
"""

from collections.abc import Callable

import numpy as np

from modelyard.core.errors import ModelyardError
from modelyard.core.tensors import STRING, Tensor, Tensors
from modelyard.runtimes.tflite.model_file import Function, Port


def stored_rows(function: Function) -> int | None:
    """None if the inputs have no first dimension in common."""
    sizes = {next(iter(port.stored_shape), None) for port in function.inputs.values()}
    return sizes.pop() or None if len(sizes) == 1 else None


def declared_rows(function: Function) -> int | None:
    free = any(port.spec.shape and port.spec.shape[0] is None for port in function.inputs.values())
    return None if free else stored_rows(function)


def find_fixed_batch(run: Callable[[Tensors], Tensors], function: Function) -> int | None:
    """The only number of rows that the function runs rightly, if there is one. Warms it up."""
    declared, random = declared_rows(function), np.random.default_rng(0)
    samples = [{n: _made_up(port, random) for n, port in function.inputs.items()} for _ in range(2)]
    try:
        apart = [run(sample) for sample in samples]
    except ModelyardError:
        return declared
    if stored_rows(function) is None:
        return None
    try:
        together = run({name: _joined(samples, name) for name in function.inputs})
    except ModelyardError:
        return stored_rows(function)
    # Rows may mix in a graph that was made for any number of them. In another, that is an accident.
    if declared is None or all(_equals_joined(together[name], apart, name) for name in together):
        return None
    return declared


def _made_up(port: Port, random: np.random.Generator) -> Tensor:
    if port.spec.dtype == STRING:
        return np.full(port.stored_shape, b"1", object)
    # Plain integers may be indices, so they stay small.
    high = 100 if port.scales else 1 if "float" in port.spec.dtype else 2
    return np.asarray(random.uniform(0, high, port.stored_shape)).astype(port.spec.dtype)


def _joined(parts: list[Tensors], name: str) -> Tensor:
    return np.concatenate([np.atleast_1d(part[name]) for part in parts])


def _equals_joined(together: Tensor, apart: list[Tensors], name: str) -> bool:
    if apart[0][name].shape != apart[1][name].shape:
        return False
    expected = _joined(apart, name)
    if together.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(together, expected)
    tolerance = 1e-3 * np.abs(np.nan_to_num(expected)).max(initial=0)
    return np.allclose(together, expected, rtol=0, atol=tolerance, equal_nan=True)
