import gc
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v1 as tf1
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import LoadError
from modelyard.runtimes.registry import RUNTIMES
from modelyard.runtimes.tensorflow.devices import session_config
from tests.fixtures.saved_models import counter, half_plus_two, save_tf1, tf1_hub_module
from tests.fixtures.use_model import use_saved_model

WEIGHTS = "variables/variables.data-00000-of-00001"


def edited(tmp_path, edit):
    """A copy of half_plus_two, after `edit` has changed its SavedModel message."""
    file = shutil.copytree(half_plus_two(), tmp_path / "model") / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    edit(saved)
    file.write_bytes(saved.SerializeToString())
    return file.parent


def answer(runtime):
    return runtime.predict("serving_default", {"x": np.float32([2])})["y"].tolist()


@pytest.mark.parametrize("model", [counter, tf1_hub_module])
@pytest.mark.parametrize("file", ["saved_model.pb", "variables/variables.index", WEIGHTS])
@pytest.mark.parametrize("kept", [None, 0, 0.1])
def test_a_missing_or_truncated_file_is_named_in_one_line(load, tmp_path, model, file, kept):
    folder = shutil.copytree(model(), tmp_path / "model")
    data = (folder / file).read_bytes()
    (folder / file).unlink()
    if kept is not None:
        (folder / file).write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(LoadError, match=file.partition("/")[0]) as caught:
        load(folder)
    assert str(folder) in str(caught.value)
    assert "\n" not in str(caught.value)
    assert "Graph execution error" not in str(caught.value)


@pytest.mark.parametrize("model", [half_plus_two, counter, tf1_hub_module])
def test_a_closed_models_graph_is_freed_without_a_collection(model):
    folder = model()
    gc.disable()
    try:
        runtime = RUNTIMES["tensorflow"].load(folder, LoadOptions())
        graph = weakref.ref(runtime._session.graph)
        runtime.close()
        del runtime
        assert graph() is None
    finally:
        gc.enable()


def test_a_missing_asset_is_named(load, tmp_path):
    folder = shutil.copytree(tf1_hub_module(), tmp_path / "model")
    (folder / "assets" / "tokens.txt").unlink()
    with pytest.raises(LoadError, match=r"tokens\.txt is missing"):
        load(folder)


def test_an_unknown_op_is_named(load, tmp_path):
    folder = edited(tmp_path, lambda s: s.meta_graphs[0].graph_def.node.add(name="n", op="Custom"))
    with pytest.raises(LoadError, match=r"saved_model\.pb uses ops .*: Custom"):
        load(folder)


def test_a_model_with_nothing_to_call_says_so(load, tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path))
    with pytest.raises(LoadError, match="has no signature, and no `__call__`"):
        load(tmp_path)


def test_a_broken_signature_does_not_stop_the_others(load, tmp_path, caplog):
    def break_one(saved):
        saved.meta_graphs[0].signature_def["regress_x_to_y"].outputs["outputs"].name = "gone:0"

    runtime = load(edited(tmp_path, break_one))
    assert list(runtime.signatures) == ["serving_default", "classify_x_to_y"]
    assert "regress_x_to_y" in caplog.text


def test_the_serving_graph_is_chosen_and_freed_from_its_training_devices(load, tmp_path):
    def as_trained(saved):
        serving = saved.meta_graphs.add()
        serving.CopyFrom(saved.meta_graphs[0])
        saved.meta_graphs[0].Clear()
        saved.meta_graphs[0].meta_info_def.tags.append("train")
        for node in serving.graph_def.node:
            node.device = "/job:worker/task:3/device:GPU:7"

    assert answer(load(edited(tmp_path, as_trained))) == [3]


def test_a_text_format_model_loads_from_a_folder_with_an_odd_name(load, tmp_path):
    file = shutil.copytree(half_plus_two(), tmp_path / "modèle [v1]") / "saved_model.pb"
    file.with_suffix(".pbtxt").write_text(str(SavedModel.FromString(file.read_bytes())))
    file.unlink()
    assert answer(load(file.parent)) == [3]


def test_a_hub_modules_partitioned_variable_is_restored(load, tmp_path):
    with tf.Graph().as_default():
        weights = tf.constant(np.arange(10, dtype=np.float32).reshape(5, 2))
        table = tf1.create_partitioned_variables(weights.shape, [2, 1], weights)
        ids = tf1.placeholder(tf.int32, [None])
        signature = ("predict", {"ids": ids}, {"default": tf.gather(tf.concat(table, 0), ids)})
        save_tf1(tmp_path / "module", {"default": signature}, tags=())
    file = tmp_path / "module" / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    saved.meta_graphs[0].ClearField("saver_def")
    file.write_bytes(saved.SerializeToString())
    rows = load(file.parent).predict("default", {"ids": np.int32([4, 0])})["default"]
    assert rows.tolist() == [[8, 9], [0, 1]]


def test_gpus_are_hidden_unless_given_and_never_taken_whole():
    assert dict(session_config(LoadOptions(gpu=False)).device_count) == {"GPU": 0}
    given = session_config(LoadOptions(gpu=True))
    assert given.gpu_options.allow_growth
    assert not given.device_count


def test_tensorflow_text_is_imported_only_for_a_graph_that_needs_it():
    script = """
import pathlib, sys
from modelyard.core.contracts import LoadOptions
from modelyard.runtimes.tensorflow.runtime import load
for folder in sys.argv[1:]:
    load(pathlib.Path(folder), LoadOptions())
    print("tensorflow_text" in sys.modules)
"""
    command = [sys.executable, "-c", script, tf1_hub_module(), use_saved_model()]
    assert subprocess.check_output(command, text=True).split() == ["False", "True"]


def test_a_gpu_multiplies_in_full_float32(load):
    tf.config.experimental.enable_tensor_float_32_execution(True)
    load(half_plus_two())
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.parametrize("writer", ["save", "save in a module", "save with no signature", "export"])
def test_a_keras_3_model_answers_as_keras_does(load, tmp_path, writer):
    import keras

    layers = [keras.layers.Dense(3, name="a"), keras.layers.BatchNormalization()]
    model = keras.Sequential([keras.Input([3]), *layers, keras.layers.Dense(3, name="b")])
    random = np.random.default_rng(0)
    model.set_weights([random.uniform(0.5, 2, weight.shape) for weight in model.get_weights()])
    module = tf.Module()
    module.model = model
    module.__call__ = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([None, 3])])
    if writer == "export":
        model.export(str(tmp_path), verbose=False)
    elif writer == "save":
        tf.saved_model.save(model, str(tmp_path))
    else:
        tf.saved_model.save(module, str(tmp_path), module.__call__ if "module" in writer else {})

    runtime, x = load(tmp_path), random.normal(size=(2, 3)).astype(np.float32)
    signature = runtime.signatures["serving_default"]
    (y,) = runtime.predict(signature.name, {signature.inputs[0].name: x}).values()
    np.testing.assert_allclose(y, model(x), rtol=1e-5)
    assert not signature.stateful
