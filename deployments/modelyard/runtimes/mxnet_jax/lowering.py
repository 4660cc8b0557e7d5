"""Runs a plan on JAX's tracers, which makes it one function.

MXNet keeps channels on axis 1, and XLA's CPU kernels want them last. So a value stays with its
channels last from the first convolution until it meets an operator that needs MXNet's order.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from modelyard.core.errors import InvalidRequest, summarize
from modelyard.runtimes.mxnet_jax.operators.table import Layout, Setting, ShapeError
from modelyard.runtimes.mxnet_jax.plan import Plan, Step, Value
from modelyard.runtimes.mxnet_jax.trunk import find_trunk

_MAX_VALUES = 2**31 - 1
"""In one tensor, as in MXNet."""


class Misfit(InvalidRequest):
    def __init__(self, message: str, sizes: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.sizes = sizes
        """Those of the operands that did not fit."""


class _Held(NamedTuple):
    array: Array
    is_channels_last: bool = False

    def ordered(self, channels_last: bool) -> Array:
        if channels_last == self.is_channels_last or self.array.ndim < 3:
            return self.array
        return jnp.moveaxis(self.array, *((1, -1) if channels_last else (-1, 1)))

    @property
    def shape(self) -> tuple[int, ...]:
        """In MXNet's order."""
        shape = self.array.shape
        return (shape[0], shape[-1], *shape[1:-1]) if self.is_channels_last else shape


_Values = dict[Value, _Held]


def evaluate(
    plan: Plan, setting: Setting, weights: Mapping[str, Array], inputs: Sequence[Array]
) -> list[Array]:
    variables = {**weights, **dict(zip(plan.inputs, inputs, strict=True))}
    values: _Values = {name: _Held(array) for name, array in variables.items()}
    steps = plan.steps
    if setting.cache_bytes and inputs and inputs[0].ndim >= 4 and len(inputs[0]) > 1:
        steps = _run_trunk_in_slices(plan, setting, weights, values)
    _run(steps, values, setting)
    return [values[value].ordered(False) for value in plan.outputs]


def _run_trunk_in_slices(
    plan: Plan, setting: Setting, weights: Mapping[str, Array], values: _Values
) -> tuple[Step, ...]:
    """Adds the trunk's results to `values`, if slicing would help. Returns the steps left."""
    name = plan.inputs[0]
    images = values[name].array
    shapes = _shapes(plan, setting, values)
    ranks = {value: len(shape) for value, shape in shapes.items() if shape[:1] == images.shape[:1]}
    trunk = find_trunk(plan, weights, ranks)
    sizes = [math.prod(shapes[output]) for step in trunk.steps for output in step.outputs]
    most = setting.cache_bytes * len(images) // (4 * max(sizes, default=1))
    if most >= len(images):
        return plan.steps
    rows = max(count for count in range(1, max(most, 1) + 1) if len(images) % count == 0)
    orders: list[bool] = []

    def run_slice(part: Array) -> list[Array]:
        local = {**values, name: _Held(part)}
        _run(trunk.steps, local, setting)
        orders[:] = [local[value].is_channels_last for value in trunk.results]
        return [local[value].array for value in trunk.results]

    results = lax.map(run_slice, images.reshape(-1, rows, *images.shape[1:]))
    for value, parts, order in zip(trunk.results, results, orders, strict=True):
        values[value] = _Held(parts.reshape(len(images), *parts.shape[2:]), order)
    return trunk.rest


def _shapes(plan: Plan, setting: Setting, variables: _Values) -> dict[Value, tuple[int, ...]]:
    shapes: dict[Value, tuple[int, ...]] = {}

    def trace() -> None:
        values = dict(variables)
        _run(plan.steps, values, setting)
        shapes.update((value, held.shape) for value, held in values.items())

    jax.eval_shape(trace)
    return shapes


def _run(steps: Sequence[Step], values: _Values, setting: Setting) -> None:
    for step in steps:
        operands = [values[value] for value in step.inputs]
        try:
            values.update(_apply(step, operands, setting))
        except Exception as error:  # JAX refuses shapes with many kinds of exception.
            reason = error if isinstance(error, ShapeError) else summarize(error, limit=200)
            given = f" cannot take {list(operands[0].shape)}" if operands else ""
            raise Misfit(
                f"Layer {step.node.name} ({step.node.op}){given}: {reason}",
                [size for operand in operands for size in operand.shape],
            ) from error


def _apply(step: Step, operands: list[_Held], setting: Setting) -> _Values:
    operator, attributes = step.operator, dict(step.attributes)
    maps = operands[:1] if operator.has_parameters else operands
    channels_last = _runs_channels_last(operator.layout, maps)
    arrays = [held.ordered(channels_last) for held in maps]
    arrays += [held.ordered(False) for held in operands[len(maps) :]]
    if channels_last and operator.axis:
        attributes[operator.axis] = _moved_axis(attributes[operator.axis], arrays[0].ndim)
    if operator.arrange_kernel:
        arrays[1] = operator.arrange_kernel(arrays[1])
    if operator.wants_setting:
        attributes["setting"] = setting

    result: Any = operator.function(*arrays, **attributes)
    results = result if isinstance(result, list | tuple) else [result]
    outputs: _Values = {}
    for edge, dtype in step.outputs.items():
        array = jnp.asarray(results[edge.output], dtype)
        if not array.size:
            raise ShapeError("its output would be empty")
        if array.size > _MAX_VALUES:
            raise ShapeError(f"its output would be too large, at {list(array.shape)}")
        # MXNet has no scalars.
        outputs[edge] = _Held(array if array.ndim else array[None], channels_last)
    return outputs


def _runs_channels_last(layout: Layout, maps: list[_Held]) -> bool:
    ranks = {held.array.ndim for held in maps}
    if layout is Layout.MXNET or len(ranks) != 1 or min(ranks) < 3:
        return False
    return layout is Layout.CHANNELS_LAST or any(held.is_channels_last for held in maps)


def _moved_axis(axis: int, rank: int) -> int:
    return (0, rank - 1, *range(1, rank - 1))[axis]
