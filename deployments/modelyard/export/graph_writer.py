"""Exports a TF1 graph: adds what a Hub module lacks, and leaves its nodes and weights alone."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
import tensorflow.compat.v1 as tf1
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, MetaGraphDef, SignatureDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from modelyard.export.routes import Route

_MAIN_OP = "saved_model_main_op"


def write_graph(
    meta_graph: MetaGraphDef, routes: Mapping[str, Route], source: Path, target: Path
) -> None:
    saved = SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    servable = saved.meta_graphs[0]
    servable.meta_info_def.tags[:] = [tf.saved_model.SERVING]
    _unbind_assets(servable)
    _add_saver(servable)
    _add_init_op(servable)
    for name, route in routes.items():
        original = meta_graph.signature_def[route.signature]
        definition = SignatureDef(
            inputs=route.inputs(original.inputs),
            outputs=route.outputs(original.outputs),
            method_name=original.method_name or tf.saved_model.PREDICT_METHOD_NAME,
        )
        if not route.text_keys:
            definition.defaults.MergeFrom(original.defaults)
        servable.signature_def[name].CopyFrom(definition)
    (target / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))
    for part in ("variables", "assets"):
        copy_files(source / part, target / part)


def copy_files(source: Path, target: Path) -> None:
    """Content only: links are followed, and a cache's permissions are not passed on."""
    if source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            copy_files(child, target / child.name)
    elif source.exists():
        shutil.copyfile(source, target)


def _unbind_assets(meta_graph: MetaGraphDef) -> None:
    """Take the source's paths out of the graph. A loader feeds these nodes its own."""
    assets = list(meta_graph.asset_file_def)
    if not assets and "saved_model_assets" in meta_graph.collection_def:
        packed = meta_graph.collection_def["saved_model_assets"].any_list.value
        assets = [AssetFileDef.FromString(asset.value) for asset in packed]
    filenames = {asset.tensor_info.name.partition(":")[0]: asset.filename for asset in assets}
    for node in meta_graph.graph_def.node:
        if node.name in filenames:
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(filenames[node.name]))


def _add_saver(meta_graph: MetaGraphDef) -> None:
    if meta_graph.HasField("saver_def"):
        return
    with tf.Graph().as_default() as graph:
        saver = tf1.train.import_meta_graph(meta_graph)
    if saver is not None:
        # Only the new nodes: importing gave the others attributes that an older server may lack.
        known = {node.name for node in meta_graph.graph_def.node}
        added = (node for node in graph.as_graph_def().node if node.name not in known)
        meta_graph.graph_def.node.extend(added)
        meta_graph.saver_def.CopyFrom(saver.saver_def)


def _add_init_op(meta_graph: MetaGraphDef) -> None:
    """A module only lists its tables' initialisers. A server runs one op, which must name them."""
    collections = meta_graph.collection_def
    has_one = "__saved_model_init_op" in meta_graph.signature_def or any(
        name in collections for name in (_MAIN_OP, "legacy_init_op")
    )
    if has_one or "table_initializer" not in collections:
        return
    initialisers = collections["table_initializer"].node_list.value
    node = meta_graph.graph_def.node.add(name="modelyard_export/init_tables", op="NoOp")
    node.input.extend(f"^{name.partition(':')[0]}" for name in initialisers)
    collections[_MAIN_OP].node_list.value.append(node.name)
