"""Checks a Keras model's config before Keras sees it, since a config can name code to run.

Keras 3's safe mode has had holes, and Keras 2 has none for `.h5`. So only what is known to be
part of a network passes.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from modelyard.core.errors import LoadError, excerpt

EXPORT_IT = (
    "Load it where its code is, call `model.export(DIR)`, and serve that SavedModel. "
    "Or load it in a `type: python` model."
)

_DATA = (
    *("__tuple__", "__ellipsis__", "__slice__", "__bytes__", "__numpy__", "__tensor__"),
    *("__keras_tensor__", "TensorShape"),
)
_CORE = ("Sequential", "Functional", "Model", "Policy", "AddLoss", "AddMetric")
# Keras's own, but they unpickle or call what the file gives them, or load another file.
_RUN_CODE = ("TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "DenseFeatures")
_MODULE = re.compile(
    r"(tf_)?keras(\.src)?(\.(layers|models|engine|ops|activations|initializers|regularizers"
    r"|constraints|mixed_precision|dtype_policies|quantizers|legacy\.layers)(\.\w+)*)?"
)
# Keras 2 saves `x + 1` or `tf.reshape(x)` as the name of any function in TensorFlow.
_TF_FUNCTION = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|strings|signal|bitwise|__operators__)\.[a-z]\w*"
    r"|argsort|boolean_mask|broadcast_to|cast|clip_by_norm|clip_by_value|concat|convert_to_tensor"
    r"|einsum|expand_dims|eye|fill|gather|gather_nd|identity|norm|one_hot|ones|ones_like|pad|range"
    r"|repeat|reshape|reverse|roll|sequence_mask|shape|size|slice|sort|split|squeeze|stack|tile"
    r"|stop_gradient|strided_slice|tensordot|transpose|unstack|where|zeros|zeros_like)"
)
# Before TensorFlow 2.4 it saved them as nodes of a graph.
_TF_OPS = (
    *("Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg", "Pow", "Square", "Sqrt", "Exp", "Log", "Abs"),
    *("Maximum", "Minimum", "Mean", "Sum", "Max", "Min", "MatMul", "BatchMatMulV2", "Cast", "Pad"),
    *("Relu", "Relu6", "Sigmoid", "Tanh", "Softmax", "Softplus", "Shape", "Reshape", "Transpose"),
    *("ExpandDims", "Squeeze", "ConcatV2", "Pack", "Split", "StridedSlice", "Tile", "GatherV2"),
)


class BuiltIn(NamedTuple):
    """The names that one release of Keras has."""

    classes: Collection[str]
    functions: Collection[str]


def check_config(shown: str, config: Any, built_in: BuiltIn) -> None:
    """Raises `LoadError`, naming everything that is not a plain part of Keras."""
    faults = (_fault(one, built_in) for one in saved_objects(config))
    if found := list(dict.fromkeys(filter(None, faults))):
        more = f", and {len(found) - 5} more" if len(found) > 5 else ""
        raise LoadError(
            f"{shown} has {', '.join(found[:5])}{more}. Only Keras's own layers are loaded, and no "
            "code or other file that a model names",
            EXPORT_IT,
        )


def saved_objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        if "class_name" in value:
            yield value
        if value.get("class_name") != "Lambda" or _wraps_a_function(value):
            yield from saved_objects(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from saved_objects(item)


def _wraps_a_function(layer: dict[str, Any]) -> bool:
    """Keras 3 saves a named function as an object, which is checked in its turn."""
    settings = layer["config"]
    function = settings.get("function")
    is_named = isinstance(function, dict) and function.get("class_name") == "function"
    return is_named and not {"function_type", "output_shape_type", "module"} & settings.keys()


def _fault(saved: dict[str, Any], built_in: BuiltIn) -> str | None:
    kind, settings, module = saved["class_name"], saved.get("config"), saved.get("module", "keras")
    # Keras 2 takes most of these for classes, and would import their module.
    if kind in _DATA and not {"module", "registered_name"} & saved.keys():
        return None
    is_keras = bool(_MODULE.fullmatch(str(module)))
    if kind == "function":
        is_own = (is_keras or module == "builtins") and str(settings) in built_in.functions
        is_own &= saved.get("registered_name") in (None, kind, settings)
        return None if is_own else f"the custom function {excerpt(settings)}"
    settings = settings if isinstance(settings, dict) else {}
    named = f" (named {excerpt(settings['name'])})" if "name" in settings else ""
    custom = f"the custom layer or object {excerpt(kind)}{named}"
    if saved.get("registered_name") not in (None, kind):  # Keras may load that class in its place.
        return custom
    if kind in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"):
        call = str(settings.get("function") or settings.get("node_def", {}).get("op"))
        is_plain = call in _TF_OPS if kind == "TensorFlowOpLayer" else _TF_FUNCTION.fullmatch(call)
        is_plain = is_plain and not (kind == "TensorFlowOpLayer" and "function" in settings)
        return None if is_plain and is_keras else f"a call of TensorFlow's {excerpt(call)}{named}"
    if kind in (*_RUN_CODE, "__lambda__") or (kind == "Lambda" and not _wraps_a_function(saved)):
        return f"a {kind} layer{named}, which runs Python code"
    if not (is_keras and (kind in _CORE or str(kind) in built_in.classes)):
        return custom
    if isinstance(settings.get("vocabulary"), str):
        return f"a {kind} layer{named}, which reads its vocabulary from a path"
    return None
