"""`.keras` and `.h5` files. The real Keras 3 and Keras 2 write them and give the answers."""

import json
import shutil
import zipfile

import h5py
import httpx
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from modelyard.core.errors import InvalidRequest, LoadError
from modelyard.core.tensors import string_tensor
from modelyard.export.savedmodel import export_savedmodel
from modelyard.inspection.examination import examine
from modelyard.offline import infer
from modelyard.sources.archives import unpack_download
from tests.fixtures.offline_jobs import read_records, write_config, write_records
from tests.released.without_ray import serving

ROWS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
WRITERS = [(keras, "m.keras"), (keras, "m.h5"), (tf_keras, "m.keras"), (tf_keras, "m.h5")]
every_writer = pytest.mark.parametrize(
    ("library", "name"), WRITERS, ids=["3.keras", "3.h5", "2.keras", "2.h5"]
)


def saved(library, path, *layers):
    model = library.Sequential([library.Input([3], name="x"), *layers])
    model.save(str(path))
    return model


def answers(runtime, **inputs):
    return list(runtime.predict("serving_default", inputs).values())


def change_config(path, change):
    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            config = json.loads(file.attrs["model_config"])
            change(config["config"]["layers"])
            file.attrs["model_config"] = json.dumps(config)
        return
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(parts["config.json"])
    change(config["config"]["layers"])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (parts | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


@every_writer
def test_a_file_answers_as_the_keras_that_saved_it(load, tmp_path, library, name):
    """The two releases disagree on hard_sigmoid. A custom loss is no part of inference."""
    layers = library.layers
    dense = layers.Dense(4, "hard_sigmoid", kernel_regularizer="l2")
    model = library.Sequential(
        [library.Input([3], name="x"), dense, layers.BatchNormalization(), layers.Dropout(0.5)]
    )
    model.set_weights([np.random.default_rng(1).random(w.shape) for w in model.get_weights()])

    def own_loss(wanted, given):
        return given

    model.compile("adam", own_loss)
    model.save(str(tmp_path / name))
    runtime = load(tmp_path / name)
    assert not runtime.signatures["serving_default"].stateful
    np.testing.assert_allclose(*answers(runtime, x=ROWS), model(ROWS), rtol=1e-5)


@pytest.mark.parametrize(
    ("library", "ops", "name", "outputs"),
    [(keras, keras.ops, "m.keras", ["output_0", "output_1"]), (tf_keras, tf, "m.h5", ["p", "q"])],
    ids=["3", "2"],
)
def test_a_functional_model_keeps_its_names_and_its_arithmetic(
    load, tmp_path, library, ops, name, outputs
):
    b, a = library.Input([3], name="b"), library.Input([3], name="a")
    steps = ops.reshape(b[:, :2] * 2 - a[:, 1:], (-1, 2, 1))
    ends = [library.layers.SimpleRNN(2, name="p")(steps), library.layers.Dense(1, name="q")(a)]
    model = library.Model([b, a], ends)
    model.save(str(tmp_path / name))
    given = load(tmp_path).predict("serving_default", {"a": ROWS, "b": ROWS + 1})
    for output, expected in zip(outputs, model([ROWS + 1, ROWS]), strict=True):
        np.testing.assert_allclose(given[output], expected, atol=1e-6)


@pytest.mark.parametrize(("library", "name"), [WRITERS[0], WRITERS[3]], ids=["3", "2"])
def test_augmentation_is_off_and_a_stateful_rnn_keeps_its_state(load, tmp_path, library, name):
    layers, image = library.layers, ROWS[None, :, :, None]
    library.Sequential([library.Input([5, 3, 1], name="x"), layers.RandomFlip()]).save(
        str(tmp_path / name)
    )
    runtime = load(tmp_path / name)
    assert not runtime.signatures["serving_default"].stateful
    np.testing.assert_array_equal(*answers(runtime, x=image), image)

    steps = library.Input([5, 3], batch_size=1, name="x")
    model = library.Sequential([steps, layers.SimpleRNN(2, stateful=True)])
    model.save(str(tmp_path / name))
    runtime = load(tmp_path / name)
    assert runtime.signatures["serving_default"].stateful
    for _ in range(2):
        np.testing.assert_allclose(*answers(runtime, x=ROWS[None]), model(ROWS[None]), atol=1e-6)


def test_an_rnn_does_not_drop_the_steps_past_its_declared_length(load, tmp_path):
    keras.Sequential([keras.Input([3, 1], name="x"), keras.layers.SimpleRNN(2)]).save(
        tmp_path / "m.keras"
    )
    with pytest.raises(InvalidRequest, match=r"\[1,5,1\].*expected shape \[\?,3,1\]"):
        answers(load(tmp_path), x=ROWS[None, :, :1])


@pytest.mark.parametrize(("library", "name"), [WRITERS[0], WRITERS[3]], ids=["3", "2"])
def test_inputs_in_a_dictionary_are_named_by_its_keys(load, tmp_path, library, name):
    inputs = {"sepal width": library.Input([3]), "class": library.Input([3])}
    library.Model(inputs, library.layers.Subtract()([*inputs.values()])).save(str(tmp_path / name))
    np.testing.assert_allclose(
        *answers(load(tmp_path), sepal_width=3 * ROWS, class_=ROWS), 2 * ROWS, 1e-5
    )


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_tensorflows_activations_are_not_custom(load, tmp_path, name):
    names = "relu6 leaky_relu elu selu gelu silu relu sigmoid tanh softplus softsign softmax"
    functions = [getattr(tf.nn, one) for one in (*names.split(), "log_softmax")]
    x = keras.Input([3], name="x")
    keras.Model(
        x, {str(n): keras.layers.Activation(one)(x) for n, one in enumerate(functions)}
    ).save(tmp_path / name)
    given = load(tmp_path).predict("serving_default", {"x": 5 * ROWS})
    for number, function in enumerate(functions):
        np.testing.assert_allclose(given[str(number)], function(5 * ROWS), atol=1e-6)


def test_a_gru_from_before_reset_after_loads(load, tmp_path):
    steps = tf_keras.layers.Reshape([3, 1])
    model = saved(tf_keras, tmp_path / "m.h5", steps, tf_keras.layers.GRU(2, reset_after=False))
    change_config(tmp_path / "m.h5", lambda layers: layers[-1]["config"].pop("reset_after"))
    np.testing.assert_allclose(*answers(load(tmp_path), x=ROWS), model(ROWS), atol=1e-6)


def test_a_file_that_keras_would_load_wrongly_is_refused(load, tmp_path):
    words = keras.layers.StringLookup()
    words.adapt(["card", "fee"])
    keras.Sequential([keras.Input([1], dtype="string"), words]).save(tmp_path / "words.h5")
    with pytest.raises(LoadError, match=r"StringLookup.*does not keep the vocabulary"):
        load(tmp_path / "words.h5")

    layers = tf_keras.layers
    saved(tf_keras, tmp_path / "old.h5", layers.Reshape([3, 1]), layers.Conv1D(1, 2))
    with h5py.File(tmp_path / "old.h5", "r+") as file:
        file.attrs["backend"] = np.bytes_("theano")
    with pytest.raises(LoadError, match="Theano, which flips the kernels"):
        load(tmp_path / "old.h5")

    keras.Sequential([keras.layers.Dense(1)]).save(tmp_path / "empty.keras")
    with pytest.raises(LoadError, match="saved before it was built"):
        load(tmp_path / "empty.keras")


@pytest.mark.parametrize(("library", "name"), [WRITERS[0], WRITERS[3]], ids=["3", "2"])
def test_a_file_is_exported_as_a_saved_model(tmp_path, library, name):
    model = saved(library, tmp_path / name, library.layers.Dense(2))
    export = tf.saved_model.load(
        str(export_savedmodel(str(tmp_path / name), tmp_path / "out").folder)
    )
    (given,) = export.signatures["serving_default"](x=ROWS).values()
    np.testing.assert_allclose(given, model(ROWS), atol=1e-6)


def test_versions_are_served_over_http_and_offline(tmp_path):
    models = {}
    for version, (library, name) in enumerate([WRITERS[3], WRITERS[0]], 1):
        (folder := tmp_path / "m" / str(version)).mkdir(parents=True)
        models[version] = saved(library, folder / name, library.layers.Dense(2))
    config = write_config(tmp_path, m={"type": "tensorflow", "source": str(tmp_path / "m")})
    with serving(config) as url:
        for version, model in models.items():
            path = f"{url}/v1/models/m/versions/{version}:predict"
            given = httpx.post(path, json={"instances": ROWS.tolist()}).json()["predictions"]
            np.testing.assert_allclose(given, model(ROWS), atol=1e-6)

    records = write_records(tmp_path / "in.jsonl", [{"inputs": row} for row in ROWS.tolist()])
    infer("m", "predict", records, tmp_path / "out", config=config, workers=0)
    (output,) = (tmp_path / "out").glob("*-00001")
    given = [record["prediction"] for record in read_records(output)]
    np.testing.assert_allclose(given, models[2](ROWS), atol=1e-6)


def test_a_text_classifier_keeps_its_vocabulary_and_finds_its_labels(load, tmp_path):
    words = keras.layers.TextVectorization(output_mode="count")
    words.adapt(["card fee", "fee"])
    text = keras.Input([1], dtype="string", name="text")
    model = keras.Sequential([text, words, keras.layers.Dense(2, "softmax")])
    model.save(tmp_path / "m.keras")
    (tmp_path / "labels.txt").write_text("cards\nfees\n")
    runtime = load(tmp_path / "m.keras")
    assert (runtime.text.task, runtime.text.labels) == ("classify", ("cards", "fees"))
    texts = string_tensor(["card card", "fee", "other"])[:, None]
    np.testing.assert_allclose(*answers(runtime, text=texts), model(tf.constant(texts)), 1e-5)


def test_a_download_that_was_unpacked_loads_and_a_version_is_inspected(load, tmp_path):
    (tmp_path / "m/2").mkdir(parents=True)
    model = saved(keras, tmp_path / "m/2/net.keras", keras.layers.Lambda(keras.ops.square))
    folder = unpack_download(shutil.copy(tmp_path / "m/2/net.keras", tmp_path / "d"), 10**6, print)
    np.testing.assert_allclose(*answers(load(folder), x=ROWS), model(ROWS))
    findings = examine(str(tmp_path / "m"))
    assert (findings.type, findings.versions, [*findings.trial.inputs]) == (
        "tensorflow",
        [2],
        ["x"],
    )


@every_writer
def test_a_custom_layer_is_named_with_the_remedy(load, tmp_path, library, name):
    class Doubling(library.layers.Layer):
        def call(self, x):
            return 2 * x

    saved(library, tmp_path / name, Doubling(name="twice"))
    with pytest.raises(LoadError, match=r"custom .*'Doubling' \(named 'twice'\).*model.export"):
        load(tmp_path / name)


@every_writer
def test_a_lambdas_code_does_not_run(load, tmp_path, library, name):
    mark = str(tmp_path / "ran")
    layer = library.layers.Lambda(lambda x, at: open(at, "w").close() or x, arguments={"at": mark})  # noqa: PTH123
    saved(library, tmp_path / name, layer)
    (tmp_path / "ran").unlink()
    with pytest.raises(LoadError, match=r"Lambda layer.*runs Python code"):
        load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def function(module, name):
    return {"class_name": "function", "module": module, "config": name}


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("TFOpLambda", {"function": "io.write_file"}, "TensorFlow's 'io.write_file'"),
        ("TensorFlowOpLayer", {"node_def": {"op": "ReadFile"}}, "TensorFlow's 'ReadFile'"),
        ("InstanceMethod", {"attr_name": "__class__"}, "'InstanceMethod'"),
        ("Lambda", {"function": "getcwd", "function_type": "function", "module": "os"}, "Lambda"),
        ("Lambda", {"function": function("keras.utils", "get_file")}, "function 'get_file'"),
        ("Activation", {"activation": function("builtins", "eval")}, "function 'eval'"),
        ("TimeDistributed", {"layer": {"class_name": "TFSMLayer", "config": {}}}, "TFSMLayer"),
        ("StringLookup", {"vocabulary": "words.txt"}, "vocabulary from a path"),
        ("Activation", {"activation": "own_activation"}, "own_activation.*model.export"),
    ],
)
@pytest.mark.parametrize(("library", "name"), [WRITERS[0], WRITERS[3]], ids=["3", "2"])
def test_a_config_may_name_only_parts_of_a_network(
    load, tmp_path, library, name, kind, settings, message
):
    saved(library, tmp_path / name, library.layers.Activation("relu"))
    change_config(tmp_path / name, lambda found: found[-1].update(class_name=kind, config=settings))
    with pytest.raises(LoadError, match=message):
        load(tmp_path / name)


def keras_2_file(path, config):
    saved(tf_keras, path, tf_keras.layers.Activation("relu"))
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (parts | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", ["TensorShape", "__tuple__", "__slice__"])
def test_plain_data_cannot_have_a_module_imported(load, tmp_path, monkeypatch, kind):
    module = f"beside{kind}"
    (tmp_path / f"{module}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    config = {"class_name": kind, "module": module, "config": {}}
    with pytest.raises(LoadError) as raised:
        load(keras_2_file(tmp_path / "m.keras", config))
    assert not (tmp_path / "ran").exists()
    assert raised.match(f"custom layer or object '{kind}'")


@pytest.mark.parametrize("kind", ["TensorShape", "TFOpLambda"])
def test_a_refused_layer_cannot_come_under_another_name(load, tmp_path, kind):
    """Keras 2 takes `registered_name` from a module that lacks the class."""
    settings = {"function": "identity", "function_type": "function", "module": "tensorflow"}
    config = {
        "class_name": kind,
        "module": "keras.src.layers.core.lambda_layer",
        "registered_name": "Lambda",
        "config": settings | {"output_shape": None, "output_shape_type": "raw"},
    }
    with pytest.raises(LoadError, match=f"custom layer or object '{kind}'"):
        load(keras_2_file(tmp_path / "m.keras", config))


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_weights_are_not_taken_from_another_file(load, tmp_path, way):
    saved(tf_keras, tmp_path / "m.h5", tf_keras.layers.Dense(1, name="d"))
    other, name = str(tmp_path / "other"), "model_weights/d/d/bias:0"
    with h5py.File(other, "w") as file:
        file["secret"] = np.ones(1, np.float32)
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        del file[name]
        if way == "link":
            file[name] = h5py.ExternalLink(other, "secret")
        elif way == "storage":
            file.create_dataset(name, (1,), np.float32, external=[(other, 0, 4)])
        else:
            layout = h5py.VirtualLayout((1,), np.float32)
            layout[:] = h5py.VirtualSource(other, "secret", (1,))
            file.create_virtual_dataset(name, layout)
    with pytest.raises(LoadError, match="bias:0' is a link to data elsewhere"):
        load(tmp_path / "m.h5")


def test_a_file_that_is_no_whole_model_is_explained(load, tmp_path):
    for library, name in (WRITERS[0], WRITERS[3]):
        model = saved(library, tmp_path / name, library.layers.Dense(1))
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:900])
        with pytest.raises(LoadError, match="is truncated or is not a Keras model"):
            load(tmp_path / name)
    with pytest.raises(LoadError, match=r"holds 2 models.*Name one"):
        load(tmp_path)
    (tmp_path / "m.h5").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(LoadError, match="git lfs pull"):
        load(tmp_path / "m.h5")
    model.save_weights(str(tmp_path / "w.h5"))
    with pytest.raises(LoadError, match=r"only weights.*load_weights"):
        load(tmp_path / "w.h5")
