"""A Keras file becomes a SavedModel, written by the major release of Keras that saved it.

Keras 3 opens many of Keras 2's files, but not all, and computes some differently: its
`hard_sigmoid` has another slope.
"""

import importlib
import keyword
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import tensorflow as tf

from modelyard.core.contracts import Progress
from modelyard.core.errors import LoadError
from modelyard.core.signatures import DEFAULT_SIGNATURE
from modelyard.runtimes.tensorflow.errors import load_step
from modelyard.runtimes.tensorflow.keras_config import EXPORT_IT, BuiltIn, check_config
from modelyard.runtimes.tensorflow.keras_files import KerasFile, copy_model

# Keras keeps its layers' names and its scopes in globals.
_LOCK = threading.Lock()
_CLASSES = ("layers", "initializers", "regularizers", "constraints")
_ONLY_IN_3 = (
    *("dtype_policies", "quantizers", "src.legacy.layers", "src.activations.activations"),
    *(f"src.ops.{name}" for name in ("core", "image", "linalg", "math", "nn", "numpy", "einops")),
)


@contextmanager
def as_saved_model(source: Path, progress: Progress) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        progress("reading the Keras model")
        with load_step(f"{source} is truncated or is not a Keras model"):
            file = copy_model(source, Path(scratch))
        folder = Path(scratch, source.stem or "model").with_suffix(".export")
        with _LOCK:
            _export(file, source.name, folder, progress)
        yield folder


def _export(file: KerasFile, shown: str, folder: Path, progress: Progress) -> None:
    is_legacy = file.version.startswith(("1.", "2."))
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")  # Otherwise ~/.keras decides.
    keras = importlib.import_module("tf_keras" if is_legacy else "keras")
    with load_step(f"The config in {shown} is not a Keras model's"):
        check_config(shown, file.config, _built_in(keras, is_legacy))
    failure = f"Keras {keras.__version__} cannot load {shown}, which Keras {file.version} saved"
    with load_step(failure, EXPORT_IT):
        try:
            model = keras.models.load_model(str(file.path), compile=False, safe_mode=True)
        except TypeError as error:
            raise _innermost(error) from None
    if not model.built:
        raise LoadError(
            f"{shown} was saved before it was built, so it has no weights",
            "Train it, or load its weights, and save it again.",
        )
    progress("tracing the Keras model")
    with load_step(f"{shown} could not be traced", EXPORT_IT):
        call = _traced(model, is_legacy)
        if is_legacy:
            # An RNN's state is not among the model's own variables.
            model.served_variables = list(call.get_concrete_function().variables)
            model.save(str(folder), save_format="tf", signatures=call, save_traces=False)
        else:
            archive = keras.export.ExportArchive()
            archive.track(model)
            archive.add_endpoint(DEFAULT_SIGNATURE, call.python_function, call.input_signature)
            archive.write_out(str(folder), verbose=False)


def _innermost(error: BaseException) -> BaseException:
    """Each enclosing layer raises it again, behind its whole config."""
    return _innermost(error.__context__) if error.__context__ else error


def _traced(model: Any, is_legacy: bool) -> Any:
    """With the names that `model.export` or Keras 2's `model.save` would give.

    Neither would do. The first leaves layers such as RandomFlip training, and the second traces
    every layer as well, which takes minutes.
    """
    structure = getattr(model, "input", model.inputs[0])  # Keras 3's Sequential may have none.
    names = model.input_names if is_legacy else [tensor.name for tensor in model.inputs]
    if isinstance(structure, dict) and not any(map(tf.nest.is_nested, structure.values())):
        names = sorted(
            structure
        )  # As `model.inputs` is. Its layers may have no names of their own.
    # Only a stateful RNN needs the number of rows that it was built for.
    keeps_rows = any(getattr(layer, "stateful", False) for layer in model.layers)
    specs = [
        tf.TensorSpec(tensor.shape if keeps_rows else (None, *tensor.shape[1:]), tensor.dtype, name)
        for name, tensor in zip(map(_argument_name, names), model.inputs, strict=True)
    ]

    def call(*inputs: tf.Tensor) -> Any:
        # Declared sizes are traced in as constants: an RNN would drop a longer input's last steps.
        checked = [tf.ensure_shape(x, spec.shape) for x, spec in zip(inputs, specs, strict=True)]
        outputs = model(tf.nest.pack_sequence_as(structure, checked), training=False)
        if not is_legacy or isinstance(outputs, dict):
            return outputs
        return dict(zip(model.output_names, tf.nest.flatten(outputs), strict=True))

    return tf.function(call, input_signature=specs)


def _argument_name(name: str) -> str:
    """A column's title may name a Keras input, but a SavedModel's names are those of arguments."""
    plain = re.sub(r"[^A-Za-z0-9.-]", "_", name).lstrip("_.-") or "input"
    return f"{plain}_" if keyword.iskeyword(plain) else plain


def _built_in(keras: ModuleType, is_legacy: bool) -> BuiltIn:
    def members(*modules: str) -> dict[str, Any]:
        imported = (importlib.import_module(f"{keras.__name__}.{name}") for name in modules)
        return {name: value for module in imported for name, value in vars(module).items()}

    classes = members(*_CLASSES, *(("layers.experimental",) if is_legacy else _ONLY_IN_3))
    functions = members("activations", *(() if is_legacy else ("ops",)))
    return BuiltIn(
        {
            name
            for name, value in classes.items()
            if isinstance(value, type) and value.__module__.startswith(keras.__name__)
        },
        {name for name, value in functions.items() if callable(value)}
        - {"get", "serialize", "deserialize"},
    )
