import tarfile

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v1 as tf1

from modelyard.core.errors import InferenceFailed, InvalidRequest
from modelyard.core.tensors import pack_all, string_tensor, unpack_all
from tests.fixtures import saved_models
from tests.fixtures.public_data import public_data

DEFAULT = "serving_default"
FLOATS = tf.TensorSpec([None], tf.float32)


def floats(values):
    return np.array(values, np.float32)


def examples(*values):
    records = [tf.train.Example() for _ in values]
    for record, value in zip(records, values, strict=True):
        record.features.feature["x"].float_list.value.append(value)
    return string_tensor(record.SerializeToString() for record in records)


@pytest.mark.parametrize(
    ("folder", "regress", "b"),
    [
        ("saved_model_half_plus_two_cpu/00000123", "regress_x_to_y", 2),
        ("saved_model_half_plus_two_tf2_cpu/00000123", "regress_x_to_y", 2),
        ("saved_model_half_plus_two_2_versions/00000123", "regress_x_to_y", 2),
        ("saved_model_half_plus_two_2_versions/00000124", "regress_x_to_y", 2),
        ("saved_model_half_plus_three/00000123", "tensorflow/serving/regress", 3),
    ],
)
def test_tf_servings_own_models_answer_at_any_rank(load, folder, regress, b):
    runtime = load(public_data(f"savedmodels/{folder}"))
    for x in (floats([1, 2, 5]), floats([[1, 2], [3, 4]]), floats(4)):
        assert runtime.predict(DEFAULT, {"x": x})["y"].tolist() == (x / 2 + b).tolist()
    assert runtime.signatures[regress].inputs[0].dtype == "string"
    assert runtime.predict(regress, {"inputs": examples(80)})["outputs"].tolist() == [[40 + b]]
    assert not any(signature.stateful for signature in runtime.signatures.values())
    assert runtime.text is None


def test_tf_servings_counter_is_untouched_by_loading(load):
    runtime = load(public_data("savedmodels/saved_model_counter/00000123"))
    assert [signature.stateful for signature in runtime.signatures.values()] == [True] * 4
    calls = [("get_counter", {}), ("incr_counter", {}), ("incr_counter_by", {"delta": floats(3)})]
    answers = [runtime.predict(*call)["output"] for call in (*calls, ("reset_counter", {}))]
    assert answers == [0, 1, 4, 0]


def test_tf_servings_text_model_answers_as_tensorflow_does(load):
    folder = public_data("savedmodels/tf_text_regression/01")
    runtime = load(folder)
    reference = tf.saved_model.load(str(folder))
    expected = reference.signatures[DEFAULT](x=tf.constant([3.0]))["y"].numpy()
    assert runtime.predict(DEFAULT, {"x": floats([3])})["y"].tolist() == expected.tolist()
    assert runtime.signatures[DEFAULT].fixed_batch == 1
    assert not runtime.signatures[DEFAULT].stateful


def test_a_real_tf1_hub_module_answers(load, tmp_path):
    with tarfile.open(public_data("savedmodels/hub/half_plus_two_v1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    runtime = load(tmp_path)
    assert runtime.predict("default", {"default": floats([2, 4])})["default"].tolist() == [3, 4]
    assert not runtime.signatures["default"].stateful


def test_signatures_are_described_and_run_by_method(load):
    runtime = load(saved_models.half_plus_two(3, 1))
    assert [(name, s.method) for name, s in runtime.signatures.items()] == [
        (DEFAULT, "predict"),
        ("classify_x_to_y", "classify"),
        ("regress_x_to_y", "regress"),
    ]
    default = runtime.signatures[DEFAULT]
    assert str(default) == "serving_default(x: float32[?, 1]) -> (y: float32[?, 1])"
    assert (default.inputs[0].graph_name, default.fixed_batch) == ("x:0", None)
    assert runtime.predict(DEFAULT, {"x": floats([1, 2])})["y"].tolist() == [4, 7]
    assert runtime.predict("classify_x_to_y", {"inputs": examples(2)})["scores"].tolist() == [[7]]
    assert runtime.device == "cpu"


def test_read_only_tensors_of_every_type_pass_unchanged(load):
    runtime = load(saved_models.identity())
    inputs = {
        "count": np.array([2**62 + 1, -1]),
        "flag": np.array([True, False]),
        "text": string_tensor([b"\xff\x00", "é"]),
        "value": floats([[1, np.inf], [3, 4]]).T,
    }
    outputs = runtime.predict(DEFAULT, unpack_all(pack_all(inputs)))
    assert pack_all(outputs) == pack_all({**inputs, "text_bytes": inputs["text"]})
    scalar = runtime.predict("string", {"x": np.array(b"a\x00", object)})["y"]
    assert (scalar.shape, scalar.item()) == ((), b"a\x00")


def test_outputs_keep_the_graphs_order_even_when_repeated_or_fed(load, tmp_path):
    with tf.Graph().as_default():
        x = tf1.placeholder(tf.float32, [None])
        doubled = x * 2
        outputs = {"z": x, "m": doubled, "n": doubled, "a": doubled + 1}
        saved_models.save_tf1(tmp_path / "m", {DEFAULT: ("predict", {"x": x}, outputs)})
    answer = load(tmp_path / "m").predict(DEFAULT, {"x": floats([1])})
    assert [(k, v.item()) for k, v in answer.items()] == [("z", 1), ("m", 2), ("n", 2), ("a", 3)]


def test_a_sparse_input_is_taken_as_its_three_parts(load, tmp_path):
    with tf.Graph().as_default():
        x = tf1.sparse_placeholder(tf.float32)
        signature = ("predict", {"x": x}, {"y": tf.sparse.to_dense(x)})
        saved_models.save_tf1(tmp_path / "m", {DEFAULT: signature})
    parts = {"x_indices": np.array([[1]]), "x_values": floats([5]), "x_dense_shape": np.array([3])}
    assert load(tmp_path / "m").predict(DEFAULT, parts)["y"].tolist() == [0, 5, 0]


def test_one_writing_signature_makes_all_stateful_and_none_is_warmed(load):
    runtime = load(saved_models.counter())
    assert [signature.stateful for signature in runtime.signatures.values()] == [True, True]
    assert runtime.predict("incr_counter_by", {"delta": floats([1, 2])})["output"] == 3
    assert runtime.predict("get_counter", {})["output"] == 3


def test_a_write_hidden_in_a_branch_is_found_and_not_run_at_load(load_function):
    calls = tf.Variable(0.0)

    def count(x):
        return x + tf.cond(tf.size(x) > 0, lambda: calls.assign_add(1.0), lambda: 0.0)

    runtime = load_function(count, FLOATS, calls=calls)
    assert runtime.signatures[DEFAULT].stateful
    assert runtime.predict(DEFAULT, {"x": floats([0])})["output_0"] == 1


def test_a_table_that_is_written_to_is_stateful(load_function):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    def remember(x):
        table.insert(x, x)
        return table.size()

    runtime = load_function(remember, tf.TensorSpec([None], tf.int64), table=table)
    assert runtime.signatures[DEFAULT].stateful


@pytest.mark.parametrize(("op", "stateful"), [("HashTableV2", False), ("MutableHashTableV2", True)])
def test_filling_a_table_in_each_run_is_stateful_only_if_it_is_mutable(load_function, op, stateful):
    def look_up(x):
        table = getattr(tf.raw_ops, op)(key_dtype=tf.int32, value_dtype=tf.int32, shared_name="t")
        tf.raw_ops.LookupTableImportV2(table_handle=table, keys=[1, 2], values=[10, 20])
        return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=0)

    runtime = load_function(look_up, tf.TensorSpec([None], tf.int32))
    assert runtime.signatures[DEFAULT].stateful == stateful
    assert runtime.predict(DEFAULT, {"x": np.int32([2, 3])})["output_0"].tolist() == [20, 0]


def test_randomness_is_stateful(load_function):
    runtime = load_function(lambda x: tf.nn.dropout(x, 0.5), FLOATS)
    assert runtime.signatures[DEFAULT].stateful


def test_loops_assertions_and_reads_are_not_stateful(load_function):
    scale = tf.Variable(2.0)

    def scaled(x):
        tf.debugging.assert_non_negative(x)
        return tf.map_fn(lambda row: row * scale, x)

    assert not load_function(scaled, FLOATS, scale=scale).signatures[DEFAULT].stateful


@pytest.mark.parametrize(
    ("function", "shape", "rows"),
    [
        (lambda x: x + 1, [8, 2], 8),
        (lambda x: tf.reshape(x, [96, 2]), [None, 2], 96),
        (lambda x: tf.reduce_sum(x, axis=0), [None, 2], None),
    ],
)
def test_a_fixed_batch_is_found_whether_declared_or_baked_in(load_function, function, shape, rows):
    assert load_function(function, tf.TensorSpec(shape)).signatures[DEFAULT].fixed_batch == rows


@pytest.mark.parametrize("text", [b"seven", b"\xff\xfe"])
def test_a_refused_input_gets_one_line_and_the_next_call_works(load_function, text):
    runtime = load_function(lambda x: tf.strings.to_number(x), tf.TensorSpec([None], tf.string))
    with pytest.raises(InvalidRequest, match=r"^The model refused the input: StringToNumber.*\Z"):
        runtime.predict(DEFAULT, {"x": string_tensor([text])})
    assert runtime.predict(DEFAULT, {"x": string_tensor(["7"])})["output_0"] == 7


def test_the_models_own_failure_is_not_blamed_on_the_request(load_function, tmp_path):
    absent = str(tmp_path / "absent")
    runtime = load_function(lambda x: tf.io.read_file(absent), FLOATS)
    with pytest.raises(InferenceFailed, match=r"^The model failed: .*absent.*\Z"):
        runtime.predict(DEFAULT, {"x": floats([1])})


def test_a_function_converted_from_jax_is_not_stateful(load_function):
    from jax.experimental import jax2tf

    doubled = jax2tf.convert(lambda x: 2 * x, polymorphic_shapes=["rows"])
    runtime = load_function(lambda x: {"y": doubled(x)}, tf.TensorSpec([None], name="x"))
    assert not runtime.signatures["serving_default"].stateful
    assert runtime.predict("serving_default", {"x": np.float32([1, 2])})["y"].tolist() == [2, 4]
