"""A text classifier's SavedModel: its rows are scores, one for each label in labels.txt."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from modelyard.core.contracts import TensorRuntime
from modelyard.core.signatures import TensorSpec
from modelyard.core.tensors import Tensor, Tensors
from modelyard.runtimes.tensorflow.text import TextEncoder
from modelyard.runtimes.tensorflow.text_runtime import Added, TextRuntime
from modelyard.runtimes.text_classifier import softmax
from modelyard.runtimes.text_form import read_labels

_SIGNATURE = "modelyard/classify"
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_PASSING = ("Identity", "Cast", "Reshape")
_LINEAR = ("BiasAdd", "MatMul", "Add", "AddV2")


def as_classifier(
    model: TensorRuntime,
    encoder: TextEncoder,
    path: Path,
    graph: tf.Graph,
    warn: Callable[[str], None],
) -> TextRuntime | None:
    """None for a model that has no fitting labels and does not look like a classifier."""
    labels, signature = _find_labels(path), encoder.signature
    spec = next(spec for spec in signature.outputs if spec.name == encoder.output)
    sample = encoder.sample(partial(model.predict, signature.name))
    width = (spec.shape or (None,))[-1] if sample is None else sample.shape[-1]
    if not labels or (width is not None and len(labels) not in (width, 2 * (width == 1))):
        if labels:
            warn(
                f"There are {len(labels)} labels, and {spec.name} has {width} values a text, so "
                "the model does not classify. List one label for each score, in the model's order."
            )
        return _unlabelled(model, encoder, warn) if width == 1 or _sums_to_one(sample) else None
    if width is None:
        warn(f"The labels are not used: a stateful model must declare the width of {spec.name}.")
        return None

    text = replace(encoder.interface, task="classify", labels=labels)
    gives_logits = not _gives_probabilities(sample, _last_op(graph, spec.graph_name))
    if not gives_logits and width == len(labels):
        return TextRuntime(model, text)

    def classify(inputs: Tensors) -> Tensors:
        scores = model.predict(signature.name, inputs)[spec.name].astype(np.float32)
        if width == 1:  # It scores the last label against the other.
            scores = np.hstack([np.zeros_like(scores) if gives_logits else 1 - scores, scores])
        return {spec.name: (softmax(scores) if gives_logits else scores)[:, -len(labels) :]}

    outputs = (TensorSpec(spec.name, "float32", (None, len(labels))),)
    added = Added(
        replace(signature, name=_SIGNATURE, outputs=outputs), classify, signature.name, dict
    )
    return TextRuntime(model, replace(text, signature=_SIGNATURE), added)


def _find_labels(path: Path) -> tuple[str, ...]:
    """Numbered versions may share the file in their parent."""
    folders = [path, path / "assets.extra", *([path.parent] if path.name.isdigit() else [])]
    return next(filter(None, map(read_labels, folders)), ())


def _unlabelled(
    model: TensorRuntime, encoder: TextEncoder, warn: Callable[[str], None]
) -> TextRuntime:
    cause = f"Its output {encoder.output} holds a classifier's scores, not sentence vectors."
    warn(
        f"The model's embeddings are those of {encoder.output}, which holds a classifier's scores. "
        "Put its labels in labels.txt beside the model's file, and use /v1/classify."
    )
    return TextRuntime(model, replace(encoder.interface, why_no_similarity=cause))


def _sums_to_one(sample: Tensor | None) -> bool:
    if sample is None:
        return False
    return bool((sample >= 0).all()) and np.allclose(sample.sum(axis=-1), 1, atol=1e-2)


def _gives_probabilities(sample: Tensor | None, last_op: str) -> bool:
    """Small logits may lie between 0 and 1 as well, so the graph is asked first."""
    if last_op in ("Softmax", "Sigmoid"):
        return True
    if sample is None or not ((sample >= 0) & (sample <= 1)).all():
        return False
    return last_op not in _LINEAR or _sums_to_one(sample)


def _last_op(graph: tf.Graph, tensor: str) -> str:
    """The type of the op that computes a tensor, looking into the functions that are called."""
    definition = graph.as_graph_def()
    functions = {function.signature.name: function for function in definition.library.function}
    nodes = {node.name: node for node in definition.node}
    # An edge is `node`, `node:0` or, in a function, `node:output:0`. An argument has no node.
    while (node := nodes.get(tensor.partition(":")[0])) is not None:
        if node.op in _PASSING:
            tensor = node.input[0]
        elif node.op in _CALLS:
            function = functions[node.attr["f"].func.name]
            port = int(tensor.rpartition(":")[2]) if ":" in tensor else 0
            tensor = function.ret[function.signature.output_arg[port].name]
            nodes = {node.name: node for node in function.node_def}
        else:
            return str(node.op)
    return ""
