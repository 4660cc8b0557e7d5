"""Reads a SavedModel's graph, and prepares it to run on this machine."""

import importlib
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from modelyard.core.errors import LoadError
from modelyard.runtimes.tensorflow.effects import producer
from modelyard.runtimes.tensorflow.errors import COPY_AGAIN, load_step


def read_meta_graph(folder: Path, gpu: bool) -> MetaGraphDef:
    """The graph meant for serving, with its ops registered and its assets pointing at `folder`."""
    file = _graph_file(folder)
    with load_step(f"{file} is truncated or is not a SavedModel"):
        if file.suffix == ".pbtxt":
            saved = text_format.Parse(file.read_text(encoding="utf-8"), SavedModel())
        else:
            saved = SavedModel.FromString(file.read_bytes())
        meta_graph = _serving_graph(saved, file, gpu)
        _bind_assets(meta_graph, folder)
        _merge_variable_copies(meta_graph)
    _register_ops(meta_graph.graph_def, file)
    for node in _all_nodes(meta_graph.graph_def):
        # A job and a task name a machine of the cluster that trained the model.
        if node.device:
            device = tf.DeviceSpec.from_string(node.device)
            node.device = "/device:CPU:0" if device.device_type == "CPU" else ""
    return meta_graph


def _graph_file(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).is_file():
            return folder / name
    raise LoadError(
        f"{folder} is not a folder that holds saved_model.pb or saved_model.pbtxt",
        "Point `source` at a SavedModel, a TF Hub module, or a .keras or .h5 file.",
    )


def _serving_graph(saved: SavedModel, file: Path, gpu: bool) -> MetaGraphDef:
    by_tags = {frozenset(graph.meta_info_def.tags): graph for graph in saved.meta_graphs}
    if not by_tags:
        raise LoadError(f"{file} holds no graph", COPY_AGAIN)
    # A TF1 Hub module's inference graph has no tags.
    preferred: list[tuple[str, ...]] = [("serve",), (), ("serve", "gpu")]
    if gpu:
        preferred.insert(0, ("serve", "gpu"))
    for tags in map(frozenset, preferred):
        if tags in by_tags:
            return by_tags[tags]
    if len(by_tags) == 1:
        return saved.meta_graphs[0]
    raise LoadError(
        f"{file} holds no graph tagged `serve`, only {sorted(map(sorted, by_tags))}",
        "Export the model for serving.",
    )


def _bind_assets(meta_graph: MetaGraphDef, folder: Path) -> None:
    """Make each asset's node a constant path, for the init op and for signatures alike."""
    assets = list(meta_graph.asset_file_def)
    if not assets and "saved_model_assets" in meta_graph.collection_def:
        packed = meta_graph.collection_def["saved_model_assets"].any_list.value
        assets = [AssetFileDef.FromString(asset.value) for asset in packed]
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    for asset in assets:
        file = folder.absolute() / "assets" / asset.filename
        if not file.exists():
            raise LoadError(f"The asset {file} is missing", COPY_AGAIN)
        node = nodes[asset.tensor_info.name.partition(":")[0]]
        node.op = "Const"
        node.ClearField("input")
        node.ClearField("attr")
        node.attr["dtype"].type = tf.string.as_datatype_enum
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(bytes(file)))


def _merge_variable_copies(meta_graph: MetaGraphDef) -> None:
    """Keras 3 writes each variable twice: signatures read one, and the saver restores its copy.

    The copy's initialiser names the original. No other variable of a TF2 graph has an initialiser.
    """
    if not meta_graph.HasField("object_graph_def"):
        return
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    for node in nodes.values():
        if node.op == "AssignVariableOp":
            copy, value = (nodes[producer(edge)] for edge in node.input[:2])
            if copy.op == "VarHandleOp" and value.op == "ReadVariableOp":
                original = nodes[producer(value.input[0])]
                original.attr["shared_name"].CopyFrom(copy.attr["shared_name"])


def _register_ops(graph: tf.compat.v1.GraphDef, file: Path) -> None:
    functions = {function.signature.name for function in graph.library.function}
    ops = {node.op for node in _all_nodes(graph)} - functions
    if all(op_def_registry.get(op) for op in ops):
        return
    with load_step(f"{file} needs tensorflow-text", "Install the one that matches TensorFlow."):
        importlib.import_module("tensorflow_text")
    if unknown := sorted(op for op in ops if not op_def_registry.get(op)):
        raise LoadError(
            f"{file} uses ops that are in neither TensorFlow {tf.__version__} nor "
            f"tensorflow-text: {', '.join(unknown)}",
            "Export the model without them.",
        )


def _all_nodes(graph: tf.compat.v1.GraphDef) -> Iterator[tf.compat.v1.NodeDef]:
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def
