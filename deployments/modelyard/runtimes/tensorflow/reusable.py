"""TF Hub's "reusable" SavedModels, which have a `__call__` and no signature."""

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow.compat.v1 as tf1
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from modelyard.core.errors import LoadError
from modelyard.runtimes.tensorflow.errors import load_step

_ADD_SIGNATURE = "Save it with `signatures=`."


def restore_reusable(session: tf1.Session, folder: Path) -> SignatureDef:
    """Put one call of the saved object into the session, and describe that call."""
    # It imports Keras, which takes seconds that other models need not spend.
    import tensorflow_hub as hub

    with session.graph.as_default():
        with load_step(f"{folder} could not be loaded"):
            model = hub.load(str(folder.absolute()))
        with load_step(f"{folder} has no signature, and calling it failed", _ADD_SIGNATURE):
            arguments = tf.nest.map_structure(
                lambda spec: tf1.placeholder(spec.dtype, spec.shape), input_specs(model, folder)
            )
            results = model(*arguments)
            inputs = _describe(arguments[0] if len(arguments) == 1 else arguments, "inputs")
            definition = SignatureDef(inputs=inputs, outputs=_describe(results, "outputs"))
        with load_step(f"The variables or assets of {folder} are truncated or damaged"):
            session.run(tf1.global_variables_initializer())
            session.run(tf1.tables_initializer())
    return definition


def input_specs(model: Any, folder: Path) -> list[Any]:
    """The leading tensor arguments of the most general trace. The rest keep their defaults."""
    function = getattr(model, "__call__", model)  # noqa: B004 - its traces are wanted
    traces = [
        list(takewhile(_holds_tensors, trace.structured_input_signature[0]))
        for trace in getattr(function, "concrete_functions", ())
    ]
    if not any(traces):
        raise LoadError(f"{folder} has no signature, and no `__call__` on tensors", _ADD_SIGNATURE)
    return min(filter(None, traces), key=_known_sizes)


def _holds_tensors(argument: Any) -> bool:
    leaves = tf.nest.flatten(argument)
    return bool(leaves) and all(isinstance(leaf, tf.TensorSpec) for leaf in leaves)


def _known_sizes(specs: list[Any]) -> int:
    shapes = (spec.shape for spec in tf.nest.flatten(specs) if spec.shape.rank)
    return sum(size is not None for shape in shapes for size in shape)


def _describe(tensors: Any, name: str) -> dict[str, Any]:
    if isinstance(tensors, list | tuple):
        tensors = {f"{name}_{position}": tensor for position, tensor in enumerate(tensors)}
    if not isinstance(tensors, Mapping):
        return {name: tf1.saved_model.build_tensor_info(tensors)}
    return {k: info for key, part in tensors.items() for k, info in _describe(part, key).items()}
