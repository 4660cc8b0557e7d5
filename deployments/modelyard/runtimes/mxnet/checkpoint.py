"""All that a checkpoint's files say about it. Nothing here needs MXNet or runs a model's code."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from modelyard.core.errors import LoadError
from modelyard.core.signatures import TensorSpec
from modelyard.runtimes.model_archive import declared_inputs
from modelyard.runtimes.mxnet.batch_layout import find_baked_batch, find_batch_axis
from modelyard.runtimes.mxnet.files import find_checkpoint
from modelyard.runtimes.mxnet.params import DTYPES, StoredArray, index_params
from modelyard.runtimes.mxnet.symbol import VALUE_PRESERVING_OPS, Graph, read_graph

Shape = tuple[int, ...]

_WEIGHT_NAME = re.compile(r"(^|[_.])(weight|bias|gamma|beta|parameters|(moving|running)_\w+)$")
_LAYERS = frozenset(
    {"FullyConnected", "Convolution", "Deconvolution", "Embedding", "RNN", "LeakyReLU"}
    | {"BatchNorm", "LayerNorm", "InstanceNorm", "_rnn_param_concat"}
)


@dataclass(frozen=True)
class Checkpoint:
    symbol_path: Path
    params_path: Path
    graph: Graph
    weights: Mapping[str, StoredArray]
    inputs: tuple[TensorSpec, ...]
    """In the graph's order, each with as much of its shape as its first layer tells."""
    declared_shapes: Mapping[str, Shape]
    """What the inputs were when it was saved, where a file says. 0 is a size left open."""
    baked_batch: int | None

    def table_rows(self, input_name: str) -> int | None:
        """How many token ids an input can hold, if it is looked up in a table."""
        pending = [self.graph.variables[input_name]]
        while pending:
            for index, slot in self.graph.readers[pending.pop()]:
                node = self.graph.nodes[index]
                if node.op in ("Embedding", "one_hot") and slot == 0:
                    return node.integer("input_dim", node.integer("depth", 0)) or None
                if node.op in VALUE_PRESERVING_OPS:
                    pending.append(index)
        return None


def read_checkpoint(path: Path, epoch: int | None = None) -> Checkpoint:
    symbol_path, params_path = find_checkpoint(path, epoch)
    graph, weights = read_graph(symbol_path), index_params(params_path)
    unset = {name: index for name, index in graph.variables.items() if name not in weights}
    if missing := [name for name, index in unset.items() if _is_weight(graph, index)]:
        raise LoadError(
            f"{params_path.name} lacks {len(missing)} of the weights in {symbol_path.name}, "
            f"such as {', '.join(missing[:3])}",
            "Use files that were saved together. In Gluon use `export`, not `save_parameters`.",
        )
    if not unset:
        raise LoadError(
            f"{params_path.name} has a value for every variable, so the graph has no input",
            "Save the weights without the inputs.",
        )
    inputs = tuple(_describe_input(graph, weights, index) for index in unset.values())
    declared = {name: graph.nodes[index].integers("__shape__") for name, index in unset.items()}
    declared |= declared_inputs(symbol_path.parent, symbol_path.stem.removesuffix("-symbol"))
    baked = [find_baked_batch(graph, unset[spec.name], spec.batch_axis) for spec in inputs]
    return Checkpoint(
        symbol_path,
        params_path,
        graph,
        weights,
        inputs,
        {name: declared[name] for name in unset if declared[name]},
        next(filter(None, baked), None),
    )


def _is_weight(graph: Graph, variable: int) -> bool:
    """An input may be called `sample_weight`, so a layer must also read it as a parameter."""
    return bool(_WEIGHT_NAME.search(graph.nodes[variable].name)) and any(
        slot > 0 and graph.nodes[reader].op in _LAYERS for reader, slot in graph.readers[variable]
    )


def _describe_input(graph: Graph, weights: Mapping[str, StoredArray], variable: int) -> TensorSpec:
    node = graph.nodes[variable]
    dtype, shape = "float32", None
    for index, slot in graph.readers[variable]:
        layer = graph.nodes[index]
        if slot or layer.op not in ("Convolution", "FullyConnected") or len(layer.inputs) < 2:
            continue
        if kernel := weights.get(graph.nodes[layer.inputs[1].node].name):
            dtype = kernel.dtype
            if len(kernel.shape) > 2 and not layer.attributes.get("layout", "").endswith("C"):
                channels = kernel.shape[1] * layer.integer("num_group", 1)
                shape = (None, channels, *[None] * (len(kernel.shape) - 2))
    flag = node.integer("__dtype__", -1)
    dtype = DTYPES[flag] if 0 <= flag < len(DTYPES) else dtype
    return TensorSpec(node.name, dtype, shape, find_batch_axis(graph, variable))
