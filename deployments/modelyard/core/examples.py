"""Inputs that a signature takes, for a client to start from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from modelyard.core.tensors import PackedTensor, Tensors

EXAMPLE_TEXT = "A sentence to try"

Features = Mapping[str, list[int] | list[float] | list[bytes]]


class StringSample(NamedTuple):
    """What a graph parses from its string input, where a text will not do."""

    data: bytes
    features: Features | None = None
    """Set where `data` is a serialized tf.Example."""


class ExampleInput(NamedTuple):
    shape: tuple[int, ...]
    values: PackedTensor
    """Flat. A single value stands for every element, so that an image stays small."""


@dataclass(frozen=True)
class Example:
    inputs: Mapping[str, ExampleInput]
    features: Features | None = None
    is_guess: bool = False
    """Its signature leaves sizes or strings open, and the model has not answered it."""

    @classmethod
    def of(cls, tensors: Tensors, features: Features | None = None, is_guess: bool = False) -> Self:
        inputs = {}
        for name, tensor in tensors.items():
            flat = tensor.reshape(-1)
            values = flat[:1] if (flat == flat[:1]).all() else flat
            inputs[name] = ExampleInput(tensor.shape, PackedTensor.pack(values))
        return cls(inputs, features, is_guess)

    def tensors(self) -> Tensors:
        return {n: np.resize(one.values.unpack(), one.shape) for n, one in self.inputs.items()}
