"""Cutting and joining sets of tensors along the axis that counts their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, Tensors


class RowsDoNotLineUp(Exception):
    """Outputs do not have the layout that was expected of them."""


@dataclass(frozen=True)
class RowLayout:
    """Where row i is in each tensor: a block of `spans` entries, along `axes`."""

    axes: Mapping[str, int]
    spans: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of_inputs(cls, signature: Signature) -> Self:
        return cls({spec.name: spec.batch_axis for spec in signature.inputs})

    def count(self, tensors: Tensors) -> int | None:
        """The number of rows, if all the tensors agree on one."""
        if any(n not in tensors or tensors[n].ndim <= axis for n, axis in self.axes.items()):
            return None
        counts = {tensors[n].shape[axis] / self.spans.get(n, 1) for n, axis in self.axes.items()}
        count = counts.pop() if len(counts) == 1 else None
        return int(count) if count is not None and count.is_integer() else None

    def row_shapes(self, tensors: Tensors) -> tuple[tuple[int, ...], ...]:
        shapes = ((tensors[name].shape, axis) for name, axis in self.axes.items())
        return tuple(shape[:axis] + shape[axis + 1 :] for shape, axis in shapes)

    def cut(self, tensors: Tensors, start: int, stop: int) -> Tensors:
        def cut_one(name: str, axis: int) -> Tensor:
            span = self.spans.get(name, 1)
            return tensors[name][(slice(None),) * axis + (slice(start * span, stop * span),)]

        return {name: cut_one(name, axis) for name, axis in self.axes.items()}

    def take(self, tensors: Tensors, rows: Sequence[int]) -> Tensors:
        """Only for tensors with one entry a row, as inputs are."""
        return {name: tensors[name].take(rows, axis) for name, axis in self.axes.items()}

    def join(self, parts: Sequence[Tensors]) -> Tensors:
        if len(parts) == 1:
            return parts[0]
        if len({self.row_shapes(part) for part in parts}) > 1:
            raise RowsDoNotLineUp
        return {n: np.concatenate([p[n] for p in parts], axis) for n, axis in self.axes.items()}
