"""Exports a TF2 object by saving it again.

Editing its SignatureDefs would not do: `tf.saved_model.load` reads signatures from the object.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from modelyard.core.signatures import DEFAULT_SIGNATURE
from modelyard.export.routes import Route
from modelyard.runtimes.tensorflow.reusable import input_specs


def write_object(tags: list[str], routes: Mapping[str, Route], source: Path, target: Path) -> None:
    model = tf.saved_model.load(str(source), tags)
    originals = dict(model.signatures) or {DEFAULT_SIGNATURE: _call_as_signature(model, source)}
    routed = {name: _follow(route, originals[route.signature]) for name, route in routes.items()}
    tf.saved_model.save(model, str(target), originals | routed)


def _follow(route: Route, original: Any) -> Any:
    if route.text_keys is None:
        return original
    key = route.text_keys[0]
    shape = original.structured_input_signature[1][key].shape
    encode = tf.function(lambda text: route.outputs(original(**{key: text})), autograph=False)
    return encode.get_concrete_function(tf.TensorSpec(shape, tf.string, "text"))


def _call_as_signature(model: Any, folder: Path) -> Any:
    """`__call__`, under the keys that Modelyard serves it with."""
    specs = input_specs(model, folder)
    structure = specs[0] if len(specs) == 1 else specs

    def call(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        arguments = _filled(structure, "inputs", inputs)
        return _flattened(model(arguments) if len(specs) == 1 else model(*arguments), "outputs")

    named = {
        key: tf.TensorSpec(spec.shape, spec.dtype, key)
        for key, spec in _flattened(structure, "inputs").items()
    }
    return tf.function(call, autograph=False).get_concrete_function(**named)


def _flattened(nest: Any, name: str) -> dict[str, Any]:
    if isinstance(nest, list | tuple):
        nest = {f"{name}_{position}": part for position, part in enumerate(nest)}
    if not isinstance(nest, Mapping):
        return {name: nest}
    return {k: leaf for key, part in nest.items() for k, leaf in _flattened(part, key).items()}


def _filled(nest: Any, name: str, leaves: Mapping[str, tf.Tensor]) -> Any:
    """The reverse of `_flattened`."""
    positions = tf.nest.pack_sequence_as(nest, list(range(len(tf.nest.flatten(nest)))))
    keys = {position: key for key, position in _flattened(positions, name).items()}
    return tf.nest.map_structure(lambda position: leaves[keys[position]], positions)
