"""Through tensorflow-serving-api's own stubs."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

from tests.fixtures.mxnet_models import reference
from tests.fixtures.public_data import public_data
from tests.fixtures.server_timing import parse

HALF = {"name": "half", "version": {"value": 1}}
IDENTITY = {"name": "graphs", "version_label": "identity"}


@pytest.fixture(scope="module")
def channel(cluster):
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(cluster.grpc_address, options) as channel:
        yield channel


@pytest.fixture(scope="module")
def stub(channel):
    return prediction_service_pb2_grpc.PredictionServiceStub(channel)


def predict(stub, spec, signature="", output_filter=(), **inputs):
    protos = {name: tf.make_tensor_proto(value) for name, value in inputs.items()}
    request = predict_pb2.PredictRequest(
        model_spec={**spec, "signature_name": signature}, inputs=protos, output_filter=output_filter
    )
    return stub.Predict(request, timeout=120)


def example(**floats):
    features = {name: {"float_list": {"value": [value]}} for name, value in floats.items()}
    return {"features": {"feature": features}}


def test_predict_answers_in_the_typed_field_and_names_what_served_it(stub):
    response = predict(stub, HALF, x=[2.0, 3.0])
    assert response.outputs["y"].float_val == [3.0, 3.5]
    served = response.model_spec
    assert (served.name, served.version.value, served.signature_name) == (
        "half",
        1,
        "serving_default",
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8", "string"])
@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (0, 2)])
def test_a_tensor_comes_back_as_it_went(stub, dtype, shape):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) + 200
    sent = np.asarray(values).astype("S3" if dtype == "string" else dtype)
    answer = tf.make_ndarray(predict(stub, IDENTITY, dtype, x=sent).outputs["y"])
    assert (answer.shape, answer.tolist()) == (shape, sent.tolist())


def test_a_32_mb_tensor(stub):
    sent = np.random.default_rng(0).random((8, 2**20), np.float32)
    answer = predict(stub, IDENTITY, "float32", x=sent).outputs["y"]
    np.testing.assert_array_equal(tf.make_ndarray(answer), sent)


def test_an_mxnet_model_answers_with_the_filtered_outputs(stub, mxnet_models):
    inputs, expected = reference(mxnet_models, "several")
    name = next(iter(expected))
    outputs = predict(stub, {"name": "checkpoints"}, output_filter=[name], **inputs).outputs
    assert list(outputs) == [name]
    np.testing.assert_allclose(tf.make_ndarray(outputs[name]), expected[name], atol=1e-5)


@pytest.mark.parametrize("label", ["counter", "public_counter"])
def test_a_stateful_model_runs_each_request_exactly_once(stub, label):
    if label == "public_counter":
        public_data("savedmodels")
    spec = {"name": "graphs", "version_label": label}

    def call(signature, **inputs):
        return predict(stub, spec, signature, **inputs).outputs["output"].float_val[0]

    assert call("get_counter") == 0
    with ThreadPoolExecutor(16) as pool:
        totals = list(pool.map(lambda _: call("incr_counter_by", delta=1.0), range(40)))
    assert sorted(totals) == list(range(1, 41))
    assert call("get_counter") == 40


def test_classify_and_regress(stub):
    request = classification_pb2.ClassificationRequest(
        model_spec={**HALF, "signature_name": "classify_x_to_y"},
        input={"example_list": {"examples": [example(x=2.0), example(x=4.0)]}},
    )
    rows = stub.Classify(request).result.classifications
    assert [[(c.label, c.score) for c in row.classes] for row in rows] == [[("", 3)], [("", 4)]]
    with_context = {"context": example(x=80.0), "examples": [example(), example(x=2.0)]}
    request = regression_pb2.RegressionRequest(
        model_spec={**HALF, "signature_name": "regress_x_to_y"},
        input={"example_list_with_context": with_context},
    )
    assert [row.value for row in stub.Regress(request).result.regressions] == [42, 3]


def test_metadata_and_status(stub, channel):
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec=IDENTITY, metadata_field=["signature_def"]
    )
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    value = signatures.signature_def["serving_default"].inputs["value"]
    assert (value.dtype, tf.TensorShape(value.tensor_shape).as_list()) == (tf.float32, [None, 2])
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "checkpoints"})
    found = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request)
    available = get_model_status_pb2.ModelVersionStatus.AVAILABLE
    states = [(status.version, status.state) for status in found.model_version_status]
    assert states == [(2, available), (1, available)]


def test_a_call_has_its_timing_in_a_trailer_and_a_refusal_is_counted(cluster, stub):
    inputs = {"x": tf.make_tensor_proto([1.0])}
    _, call = stub.Predict.with_call(predict_pb2.PredictRequest(model_spec=HALF, inputs=inputs))
    timing = parse(dict(call.trailing_metadata())["server-timing"])
    assert 0 < timing["compute"] < timing["total"]
    labels = {"model": "", "operation": "predict", "kind": "NotFound"}
    before = cluster.metric("errors_total", **labels)
    with pytest.raises(grpc.RpcError):
        predict(stub, {"name": "nobody"}, x=1.0)
    assert cluster.metric("errors_total", **labels) == before + 1


def test_one_value_fills_its_shape_but_not_past_the_limit(stub):
    def filled(*sizes):
        shape = {"dim": [{"size": size} for size in sizes]}
        inputs = {"x": {"dtype": "DT_FLOAT", "tensor_shape": shape, "float_val": [2]}}
        return stub.Predict(predict_pb2.PredictRequest(model_spec=HALF, inputs=inputs))

    assert filled(3).outputs["y"].float_val == [3, 3, 3]
    with pytest.raises(grpc.RpcError) as raised:
        filled(1000, 2**40)
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize(
    ("spec", "inputs", "code", "message"),
    [
        ({"name": "nobody"}, {"x": 1.0}, "NOT_FOUND", "half"),
        ({"name": "half", "version": {"value": 0}}, {"x": 1.0}, "NOT_FOUND", "no version 0"),
        (HALF, {"z": 1.0}, "INVALID_ARGUMENT", "The signature is"),
        (HALF, {"x": np.float64(1)}, "INVALID_ARGUMENT", "got float64"),
    ],
)
def test_errors_have_their_status_codes(stub, spec, inputs, code, message):
    with pytest.raises(grpc.RpcError) as raised:
        predict(stub, spec, **inputs)
    assert raised.value.code().name == code
    assert message in raised.value.details()
