"""Brings a graph to life in a session: variables restored, tables filled.

`tf.saved_model.load` would be shorter, but it fails on some TF1 models that TF Serving runs, and
the functions it makes enforce their declared shapes.
"""

import glob
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import tensorflow as tf
import tensorflow.compat.v1 as tf1
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef

from modelyard.core.errors import LoadError
from modelyard.runtimes.tensorflow.errors import COPY_AGAIN, load_step

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


def callable_signatures(meta_graph: MetaGraphDef) -> dict[str, SignatureDef]:
    return {
        name: definition
        for name, definition in meta_graph.signature_def.items()
        if not name.startswith("__saved_model_")
    }


def restore(session: tf1.Session, meta_graph: MetaGraphDef, folder: Path) -> None:
    with session.graph.as_default(), load_step(f"The graph in {folder} is not valid"):
        saver = _import_graph(meta_graph)
    index = folder / "variables" / "variables.index"
    if _has_variables(meta_graph) and not index.exists():
        raise LoadError(f"{index} is missing", COPY_AGAIN)
    if saver is not None and index.exists():
        with load_step(f"The checkpoint in {index.parent} is truncated or damaged"):
            _restore_variables(session, saver, index.parent)
    with load_step(f"The tables of {folder} could not be initialised"):
        # Even a run that does nothing is optimised first, for an eighth of a small model's load.
        elements = map(session.graph.as_graph_element, _init_ops(meta_graph))
        if work := [element for element in elements if not _does_nothing(element)]:
            session.run(work)


def _does_nothing(element: tf.Operation | tf.Tensor) -> bool:
    is_no_op = isinstance(element, tf.Operation) and element.type == "NoOp"
    return is_no_op and all(map(_does_nothing, element.control_inputs))


def _import_graph(meta_graph: MetaGraphDef) -> tf1.train.SaverDef | None:
    if meta_graph.HasField("saver_def"):
        # The bare graph, since its collections may hold what only the training code can parse.
        tf.import_graph_def(meta_graph.graph_def, name="")
        return meta_graph.saver_def
    # A TF1 Hub module lists its variables, but has no op that restores them. This adds one.
    saver = tf1.train.import_meta_graph(meta_graph)
    return saver.saver_def if saver else None


def _has_variables(meta_graph: MetaGraphDef) -> bool:
    objects = meta_graph.object_graph_def.nodes
    return "variables" in meta_graph.collection_def or any(o.HasField("variable") for o in objects)


def _restore_variables(session: tf1.Session, saver: tf1.train.SaverDef, folder: Path) -> None:
    with ExitStack() as cleanup:
        # TensorFlow reads the checkpoint's path as a glob, and has no way to escape one.
        if glob.escape(str(folder)) != str(folder):
            link = Path(cleanup.enter_context(TemporaryDirectory())) / "variables"
            link.symlink_to(folder.absolute())
            folder = link
        session.run(
            saver.restore_op_name, {saver.filename_tensor_name: bytes(folder / "variables")}
        )


def _init_ops(meta_graph: MetaGraphDef) -> list[str]:
    if _INIT_SIGNATURE in meta_graph.signature_def:
        return [meta_graph.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name]
    for name in _INIT_COLLECTIONS:
        if name in meta_graph.collection_def:
            return list(meta_graph.collection_def[name].node_list.value)
    return []
