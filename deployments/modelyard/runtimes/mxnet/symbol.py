"""Reads a symbol file's graph, as any version of MXNet wrote it."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from modelyard.core.errors import LoadError, summarize
from modelyard.runtimes.text_files import read_json

LOSS_HEADS = frozenset(
    {"Softmax", "SoftmaxOutput", "SVMOutput"}
    | {"LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"}
)
"""Operators whose second input is a label, which only training reads."""

_PROBABILITY_OPS = frozenset(
    {"Softmax", "SoftmaxOutput", "SoftmaxActivation", "softmax", "_npx_softmax"}
    | {"LogisticRegressionOutput", "sigmoid"}
)
VALUE_PRESERVING_OPS = frozenset(
    {"Reshape", "reshape", "Flatten", "flatten", "squeeze", "expand_dims", "SwapAxis", "transpose"}
    | {"BlockGrad", "_copy", "identity", "Cast", "cast", "Dropout"}
)
_NAMED_OUTPUTS = {"RNN": ("output", "state_output", "statecell_output"), "make_loss": ("loss",)}
_NUMBERED_OUTPUTS = frozenset(
    {"sort", "moments", "_split_v2", "_contrib_box_nms", "_contrib_box_non_maximum_suppression"}
)
"""Operators with several outputs, though the graph may show only the first."""


class Edge(NamedTuple):
    node: int
    output: int


@dataclass(frozen=True)
class Node:
    op: str
    """`null` for a variable: an input or a weight."""
    name: str
    attributes: Mapping[str, str]
    inputs: tuple[Edge, ...]
    """Without a loss head's label."""

    def integers(self, key: str) -> tuple[int, ...]:
        """An attribute such as `(2L, 0, -1)` or `3`; empty if it is not set."""
        return tuple(map(int, re.findall(r"-?\d{1,18}", self.attributes.get(key, ""))))

    def integer(self, key: str, default: int) -> int:
        return next(iter(self.integers(key)), default)


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    """Each comes after those that it reads."""
    heads: tuple[Edge, ...]
    version: int
    """Of the MXNet that saved it: 10901 for 1.9.1."""

    @cached_property
    def needed(self) -> list[int]:
        """The nodes that the outputs depend on, in order. Labels are not among them."""
        needed = {head.node for head in self.heads}
        for index in reversed(range(len(self.nodes))):
            if index in needed:
                needed.update(edge.node for edge in self.nodes[index].inputs)
        return sorted(needed)

    @cached_property
    def variables(self) -> dict[str, int]:
        return {self.nodes[i].name: i for i in self.needed if self.nodes[i].op == "null"}

    @cached_property
    def readers(self) -> dict[int, list[tuple[int, int]]]:
        """For each needed node: the nodes that read it, and as which of their inputs."""
        readers: dict[int, list[tuple[int, int]]] = {index: [] for index in self.needed}
        for index in self.needed:
            for slot, edge in enumerate(self.nodes[index].inputs):
                readers[edge.node].append((index, slot))
        return readers

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        """MXNet's own names, in the graph's order. A name that repeats is numbered."""
        names, seen = [], Counter[str]()
        for name in map(self._output_name, self.heads):
            names.append(f"{name}_{seen[name]}" if seen[name] else name)
            seen[name] += 1
        return tuple(names)

    @cached_property
    def probability_outputs(self) -> frozenset[str]:
        heads = zip(self.output_names, self.heads, strict=True)
        return frozenset(name for name, head in heads if self._gives_probabilities(head))

    def _output_name(self, head: Edge) -> str:
        node = self.nodes[head.node]
        if node.op == "null":
            return node.name
        if head.output < len(names := _NAMED_OUTPUTS.get(node.op, ())):
            return f"{node.name}_{names[head.output]}"
        has_several = (
            node.op in _NUMBERED_OUTPUTS
            or node.integer("num_outputs", 1) > 1
            or node.attributes.get("ret_typ") in ("value", "both")
            or any(other.node == head.node and other.output for other in self.heads)
        )
        return f"{node.name}_output{head.output if has_several else ''}"

    def _gives_probabilities(self, head: Edge) -> bool:
        node = self.nodes[head.node]
        while node.op in VALUE_PRESERVING_OPS and node.inputs:
            node = self.nodes[node.inputs[0].node]
        return node.op in _PROBABILITY_OPS or node.attributes.get("act_type") == "sigmoid"


def read_graph(path: Path) -> Graph:
    document = read_json(path)
    try:
        nodes = tuple(_node(entry, index) for index, entry in enumerate(document["nodes"]))
        heads = _edges(document["heads"], before=len(nodes))
        if not heads:
            raise ValueError("it has no outputs")
        version = int(document.get("attrs", {}).get("mxnet_version", ("int", 800))[1])
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise LoadError(
            f"{path.name} is not an MXNet symbol file ({summarize(error)})",
            "Use the JSON file that `save_checkpoint` or `export` wrote.",
        ) from error
    return Graph(nodes, heads, version)


def _node(entry: Any, index: int) -> Node:
    op, inputs = str(entry["op"]), _edges(entry["inputs"], before=index)
    attributes = {
        key: str(value)
        for spelling in ("param", "attr", "attrs")
        for key, value in entry.get(spelling, {}).items()
    }
    return Node(op, str(entry["name"]), attributes, inputs[:1] if op in LOSS_HEADS else inputs)


def _edges(entries: Any, before: int) -> tuple[Edge, ...]:
    edges = tuple(Edge(int(entry[0]), int(entry[1])) for entry in entries)
    if not all(0 <= edge.node < before and edge.output >= 0 for edge in edges):
        raise ValueError("a node reads one that does not come before it")
    return edges
