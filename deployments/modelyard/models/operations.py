"""All that an architecture is made of: a few kinds of layer, and the operations that run them.

A checkpoint gives a tree of these layers, in NumPy. A backend turns each into a form of its own,
and hands it back to its own operation. Hidden states are [tokens, width] in float32, with the
tokens of every sequence end to end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

Array = Any
"""NumPy's or JAX's. A model may add and multiply two of one shape."""
Block = TypeVar("Block")

ACTIVATIONS = (
    *("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu"),
    *("relu", "silu", "swish", "tanh"),
)
"""By transformers' names. Every backend has them all."""


@dataclass(frozen=True, eq=False)
class Embedding:
    table: Array  # [entries, width]


@dataclass(frozen=True, eq=False)
class Linear:
    weight: Array  # [outputs, inputs]
    bias: Array | None = None
    activation: str = ""


@dataclass(frozen=True, eq=False)
class Norm:
    """A layer norm. Without a bias it is an RMS norm, which does not centre."""

    epsilon: float
    weight: Array
    bias: Array | None = None


@dataclass(frozen=True, eq=False)
class HeadNorm:
    """An RMS norm within each of the leading heads: those of the queries and of the keys."""

    epsilon: float
    weight: Array  # [heads, channels]


@dataclass(frozen=True, eq=False)
class Rotary:
    """Turns channels i and i + channels/2 of a head together, by position * frequencies[i]."""

    frequencies: Array
    heads: int
    """How many of the leading heads turn: those of the queries and of the keys."""


@dataclass(frozen=True, eq=False)
class Attention:
    heads: int
    key_value_heads: int
    channels: int
    scale: Array = 1.0
    """A value, not a setting, so that layers which differ in it share a compiled program."""
    bias: Array | None = None
    """[heads, 2 * reach + 1], for keys from `reach` behind their query to as far ahead."""
    window: int | None = None
    """In a decoder, how many of the latest positions a token sees, its own among them."""


class Inputs(Protocol):
    """What a model reads of a batch. Each is [tokens]."""

    @property
    def tokens(self) -> Array: ...

    @property
    def positions(self) -> Array: ...


class Ops(Protocol):
    """Made for one batch, so it knows each token's sequence, position and pages."""

    def embed(self, layer: Embedding, indices: Array) -> Array: ...

    def linear(self, layer: Linear, hidden: Array) -> Array: ...

    def norm(self, layer: Norm, hidden: Array) -> Array: ...

    def norm_heads(self, layer: HeadNorm, projected: Array) -> Array: ...

    def rotate(self, layer: Rotary, projected: Array) -> Array: ...

    def attend(self, layer: Attention, projected: Array) -> Array:
        """Each row of `projected` is a token's queries, then its keys, then its values.

        In a decoder a token sees itself and those before it. In an encoder it sees its whole text.
        """

    def store_source(self, layer: Attention, keys_values: Array) -> None:
        """Caches an encoder's keys and values, for this layer of the decoder."""

    def attend_source(self, layer: Attention, queries: Array) -> Array:
        """Cross-attention, over what `store_source` has cached."""

    def layers(
        self, run: Callable[["Ops", Block, Array], Array], blocks: Sequence[Block], hidden: Array
    ) -> Array:
        """Passes `hidden` through each block. Attention is only within one, which has its cache."""


Forward = Callable[[Ops, Any, Inputs], Array]


class Head(NamedTuple):
    """From a decoder's last hidden states to logits."""

    norm: Norm
    output: Linear


def logits(ops: Ops, head: Head, hidden: Array) -> Array:
    return ops.linear(head.output, ops.norm(head.norm, hidden))


class Decoder(NamedTuple):
    """A language model, as a backend takes it."""

    forward: Forward
    weights: Any
    head: Head
    layers: int
    attention: Attention
    """Any layer's: it gives the cache its shape."""
    context: int
    encode: Forward | None = None
    """An encoder, which reads the prompt and leaves it to `attend_source`."""


def map_layers(convert: Callable[[Any], Any], tree: Any) -> Any:
    """The same tree of tuples and lists with each layer converted, and a shared one only once."""
    converted: dict[object, Any] = {}

    def visit(node: Any) -> Any:
        if isinstance(node, Embedding | Linear | Norm | HeadNorm | Rotary | Attention):
            if node not in converted:
                converted[node] = convert(node)
            return converted[node]
        if isinstance(node, list):
            return list(map(visit, node))
        return type(node)(*map(visit, node)) if hasattr(node, "_fields") else node

    return visit(tree)
