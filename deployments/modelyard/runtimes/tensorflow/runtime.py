"""`type: tensorflow`: any SavedModel, TF Hub module or Keras file, with every signature."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow.python.framework.ops import dismantle_graph

from modelyard.core.contracts import LoadOptions, Progress, TensorRuntime, TextInterface
from modelyard.core.errors import LoadError
from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature
from modelyard.core.tensors import Tensors
from modelyard.runtimes.tensorflow import devices
from modelyard.runtimes.tensorflow.effects import GraphOps, changes_model, is_random
from modelyard.runtimes.tensorflow.errors import cause_of, load_step
from modelyard.runtimes.tensorflow.files import find_keras_model
from modelyard.runtimes.tensorflow.functions import GraphFunction, describe
from modelyard.runtimes.tensorflow.meta_graph import read_meta_graph
from modelyard.runtimes.tensorflow.padding import read_hints
from modelyard.runtimes.tensorflow.restore import callable_signatures, restore
from modelyard.runtimes.tensorflow.reusable import restore_reusable
from modelyard.runtimes.tensorflow.string_samples import string_samples
from modelyard.runtimes.tensorflow.text import find_encoder, keep_every_row
from modelyard.runtimes.tensorflow.text_tasks import with_text_task
from modelyard.runtimes.tensorflow.trials import Run, find_fixed_batch, warm_up

_HUB_DEFAULT_SIGNATURE = "default"
_PYTHON_OPS = frozenset(("PyFunc", "PyFuncStateless", "EagerPyFunc"))


def load(path: Path, options: LoadOptions) -> TensorRuntime:
    devices.configure_eager_devices(options)
    with saved_model_of(path, options.progress) as folder:
        return _load_saved_model(folder, path if path.is_dir() else path.parent, options)


def saved_model_of(path: Path, progress: Progress) -> AbstractContextManager[Path]:
    """The folder itself, or one that a Keras file is converted into for as long as it is open."""
    if (keras_model := find_keras_model(path)) is None:
        return nullcontext(path)
    # It imports h5py, which a SavedModel has no use for.
    from modelyard.runtimes.tensorflow.keras_export import as_saved_model

    return as_saved_model(keras_model, progress)


def _load_saved_model(path: Path, labels_folder: Path, options: LoadOptions) -> TensorRuntime:
    options.progress("reading the graph")
    meta_graph = read_meta_graph(path, options.gpu)
    session = tf.compat.v1.Session(graph=tf.Graph(), config=devices.session_config(options))
    try:
        options.progress("restoring variables and tables")
        if definitions := callable_signatures(meta_graph):
            restore(session, meta_graph, path)
            graph_ops = GraphOps(meta_graph.graph_def)
        else:
            definitions = {DEFAULT_SIGNATURE: restore_reusable(session, path)}
            graph_ops = GraphOps(session.graph.as_graph_def(add_shapes=True))
        options.progress("warming up")
        with load_step(f"{path} could not be prepared"):
            functions = _compile(session, definitions, graph_ops, path, options)
            runtime = TensorFlowRuntime(session, functions, graph_ops)
            return with_text_task(runtime, labels_folder, session.graph, options)
    except BaseException:
        session.close()
        raise


def _compile(
    session: tf.compat.v1.Session,
    definitions: Mapping[str, SignatureDef],
    graph: GraphOps,
    path: Path,
    options: LoadOptions,
) -> dict[Signature, Run]:
    """The signatures that can run, the default first. Only the default's fault stops the rest."""
    defaults = (DEFAULT_SIGNATURE, _HUB_DEFAULT_SIGNATURE)
    names = sorted(definitions, key=lambda n: (*(n != default for default in defaults), n))
    functions: dict[Signature, Run] = {}
    faults = {}
    for name in names:
        try:
            signature = describe(name, definitions[name], session.graph)
            _refuse_python(graph.of(signature))
            functions[signature] = GraphFunction(session, signature, graph)
        except (tf.errors.OpError, KeyError, ValueError) as error:
            faults[name] = f"Signature {name!r} of {path} cannot run: {cause_of(error)}"
    # Without the default, a request that names no signature could be answered by another.
    if not functions or (names[0] in defaults and names[0] in faults):
        raise LoadError(
            "; ".join(faults.values()),
            "Export it with a signature of plain tensors and standard TensorFlow ops.",
        )
    for fault in faults.values():
        options.warn(f"{fault.rstrip('.')}. It is left out.")
    return functions


def _refuse_python(ops: frozenset[str]) -> None:
    if calls := sorted(ops & _PYTHON_OPS):
        raise ValueError(
            f"it calls Python code through {calls[0]} (tf.numpy_function, tf.py_function or a "
            "generator), and a SavedModel does not hold that code"
        )


class TensorFlowRuntime:
    def __init__(
        self, session: tf.compat.v1.Session, functions: Mapping[Signature, Run], graph: GraphOps
    ) -> None:
        self.device = devices.describe_device(session)
        self.signatures: dict[str, Signature] = {}
        self.text: TextInterface | None = None
        self._session = session
        self._runs: dict[str, Run] = {}

        reached = {signature: graph.of(signature) for signature in functions}
        # What one signature writes, any other may read.
        self._mutable = any(map(changes_model, reached.values()))
        for signature, ops in reached.items():
            stateful = self._mutable or any(map(is_random, ops))
            self._add(replace(signature, stateful=stateful), functions[signature], ops)
        self.string_samples = {s.name: string_samples(graph, s, ops) for s, ops in reached.items()}
        self.hints = {
            signature.name: read_hints(session, graph, signature)
            for signature in functions
            if not self.signatures[signature.name].stateful
        }

    def _add(self, signature: Signature, run: Run, ops: frozenset[str]) -> None:
        signature = replace(signature, fixed_batch=find_fixed_batch(run, signature))
        if encoder := find_encoder(run, signature, ops):
            run = run if self._mutable else keep_every_row(run, encoder)
            self.text = self.text or encoder.interface
        else:
            warm_up(run, signature)
        self.signatures[signature.name] = signature
        self._runs[signature.name] = run

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        return self._runs[signature](inputs)

    def close(self) -> None:
        self._runs.clear()
        self.hints.clear()
        self._session.close()
        # Its parts refer back to it, so it would keep its constants until a full collection.
        graph = self._session.graph
        for key in graph.get_all_collection_keys():
            graph.clear_collection(key)
        dismantle_graph(graph)
