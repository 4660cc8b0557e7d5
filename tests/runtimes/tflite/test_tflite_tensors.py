import shutil
from contextlib import closing

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from flatbuffers import flexbuffers

from modelyard.batching.runner import BatchRunner, Work
from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InvalidRequest, LoadError
from modelyard.core.tensors import string_tensor
from modelyard.runtimes.tflite import serving_signatures
from modelyard.runtimes.tflite.runtime import load
from tests.fixtures import tflite_models
from tests.fixtures.public_data import public_data
from tests.fixtures.tflite_models import WEIGHTS

OPTIONS = LoadOptions(threads=1)


@pytest.fixture(scope="module")
def assorted():
    with closing(load(tflite_models.assorted_tflite(), OPTIONS)) as runtime:
        yield runtime


@pytest.fixture(scope="module")
def quantized():
    with closing(load(tflite_models.quantized_tflite(), OPTIONS)) as runtime:
        yield runtime


def served(runtime, signature, **inputs):
    """The answer as a replica gives it, split and padded where need be."""
    [outcome] = BatchRunner(runtime, 32).run([Work(runtime.signatures[signature], inputs)])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def random(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize("name", [None, "tflite", "tflite_with_sigdef"])
def test_half_plus_two_has_tf_servings_names_and_takes_undeclared_shapes(name):
    folder = tflite_models.half_plus_two_tflite()
    if name:
        folder = public_data(f"savedmodels/saved_model_half_plus_two_{name}/00000123")
    runtime = load(folder, OPTIONS)
    assert runtime.language is None
    assert list(map(str, runtime.signatures.values())) == [
        "serving_default(x: float32[?, 1]) -> (y: float32[?, 1])"
    ]
    for x in ([[1]], [1, 2, 5], [[1], [2], [5]], 3, [[1]]):
        y = served(runtime, "serving_default", x=np.array(x, np.float32))["y"]
        assert y.tolist() == (np.array(x) / 2 + 2).tolist()


def test_a_file_without_signatures_goes_by_its_tensors_names(tmp_path):
    model = flatbuffer_utils.read_model(str(tflite_models.half_plus_two_tflite() / "model.tflite"))
    model.signatureDefs = None
    [graph] = model.subgraphs
    graph.tensors[graph.inputs[0]].name, graph.tensors[graph.outputs[0]].name = b"pixels:0", None
    flatbuffer_utils.write_model(model, str(tmp_path / "bare.tflite"))
    answer = served(load(tmp_path, OPTIONS), "serving_default", pixels=np.float32([[2], [4]]))
    assert {name: y.tolist() for name, y in answer.items()} == {"output_0": [[3], [4]]}


def test_tf_servings_stored_signatures_are_read_as_tensorflow_wrote_them():
    from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

    long_name = "n" * 200  # its length is then no valid UTF-8
    message = SignatureDef(method_name="tensorflow/serving/regress")
    message.inputs["a"].name, message.outputs["b"].name = "in:0", long_name
    buffer = bytes(flexbuffers.Dumps({"scores": "?" * message.ByteSize()}))
    buffer = buffer.replace(b"?" * message.ByteSize(), message.SerializeToString())
    assert serving_signatures.read({"signature_defs_metadata": buffer}) == {
        "scores": ({"a": "in:0"}, {"b": long_name}, "regress")
    }


@pytest.mark.parametrize(
    ("signature", "fixed", "row"),
    [
        ("free", None, [4]),
        ("one_row", 1, [2, 2]),
        ("two_rows", 2, [2, 2]),
        ("falsely_free", 1, [2, 2]),
    ],
)
def test_batches_of_1_3_then_1_come_out_right(assorted, signature, fixed, row):
    assert assorted.signatures[signature].fixed_batch == fixed
    for rows in (1, 3, 1):
        x = random(rows, *row)
        expected = x.reshape(rows, 4) @ WEIGHTS
        np.testing.assert_allclose(served(assorted, signature, x=x)["y"], expected, atol=1e-6)


def test_a_graph_that_resizes_to_a_wrong_answer_is_split_instead(assorted):
    x = random(3, 4)
    y = served(assorted, "sums_everything", x=x)["y"]
    np.testing.assert_allclose(y, x.sum(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize(
    ("signature", "bad", "good", "message"),
    [
        ("one_row", {"x": random(1, 4)}, {"x": random(1, 2, 2)}, r"\[1, 2, 2\], got \[1, 4\]"),
        ("free", {"x": random(1, 5)}, {"x": random(1, 4)}, r"cannot run on x \[1, 5\]"),
        ("image", {"x": random(1, 4, 4, 2)}, {"x": random(2, 5, 5, 3)}, r"x \[1, 4, 4, 2\]"),
        ("image", {"x": random(4)}, {"x": random(1, 4, 4, 3)}, r"cannot run on x \[4\]"),
        ("look_up", {"ids": np.int32([4])}, {"ids": np.int32([3])}, "out of bounds"),
    ],
)
def test_bad_inputs_are_refused_and_the_next_call_works(assorted, signature, bad, good, message):
    before = assorted.predict(signature, good)["y"]
    with pytest.raises(InvalidRequest, match=message):
        assorted.predict(signature, bad)
    np.testing.assert_array_equal(assorted.predict(signature, good)["y"], before)


def test_strings_keep_every_byte(assorted):
    texts = [b"caf\xc3\xa9", b"", b"\xff\x00\x00"]
    y = served(assorted, "strings", text=string_tensor(texts))["y"]
    assert (y.dtype, y.tolist()) == (object, [[text] for text in texts])


def test_read_only_and_strided_inputs_are_read_rightly(assorted):
    x = random(4, 3).T
    x.flags.writeable = False
    np.testing.assert_allclose(assorted.predict("free", {"x": x})["y"], x @ WEIGHTS, atol=1e-6)


def test_a_quantized_signature_passes_the_files_own_integers(quantized):
    x = np.int8([[-128, 0, 5, 127], [1, 2, 3, 4], [90, -90, 0, 0]])
    stock = Interpreter(str(quantized.file.path)).get_signature_runner()
    y = served(quantized, "serving_default", x=x)["y"]
    assert (y.dtype, y.tolist()) == (np.uint8, [stock(x=row[None])["y"][0].tolist() for row in x])


def test_its_float_twin_takes_and_gives_real_values(quantized):
    x = np.vstack([random(2, 4), np.float32([1, -1, 1, -1])])
    y = served(quantized, "serving_default_float", x=x)["y"]
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, x @ WEIGHTS, atol=0.02)


@pytest.mark.parametrize("value", [1.5, -7, np.nan])
def test_a_value_outside_the_quantized_range_is_refused_not_clipped(quantized, value):
    with pytest.raises(InvalidRequest, match=f"holds {value}, but is quantised for values from -"):
        quantized.predict("serving_default_float", {"x": np.float32([[0, 0, value, 0]])})


def test_a_stateful_model_runs_only_for_requests():
    runtime = load(tflite_models.counter_tflite(), OPTIONS)
    assert runtime.signatures["serving_default"].stateful
    totals = [served(runtime, "serving_default", x=np.float32([2]))["total"] for _ in range(2)]
    assert np.array(totals).tolist() == [[2], [4]]


def test_a_missing_operator_is_named_at_load():
    with pytest.raises(LoadError, match=r"MatrixDeterminant.*built-in operators only"):
        load(tflite_models.custom_operator_tflite(), OPTIONS)


@pytest.mark.parametrize(
    ("kept_bytes", "message"), [(0, "not a TFLite model"), (20, "Cannot read"), (-90, "model.tfl")]
)
def test_a_cut_file_is_refused_at_load(tmp_path, kept_bytes, message):
    content = (tflite_models.half_plus_two_tflite() / "model.tflite").read_bytes()
    (tmp_path / "model.tflite").write_bytes(content[:kept_bytes])
    with pytest.raises(LoadError, match=message):
        load(tmp_path, OPTIONS)


def test_a_folder_must_hold_exactly_one_model(tmp_path):
    with pytest.raises(LoadError, match=r"no \.tflite file"):
        load(tmp_path, OPTIONS)
    for name in ("a.tflite", "b.tflite", "._a.tflite"):
        shutil.copy(tflite_models.half_plus_two_tflite() / "model.tflite", tmp_path / name)
    with pytest.raises(LoadError, match=r"several models: a\.tflite, b\.tflite\. "):
        load(tmp_path, OPTIONS)
