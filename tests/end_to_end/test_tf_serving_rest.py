"""The requests and answers are those of TF Serving's documentation and tests."""

import gzip
import json

import numpy as np
import pytest

from tests.fixtures.mxnet_models import reference
from tests.fixtures.public_data import public_data

HALF = "/v1/models/half/versions/1"
IDENTITY = "/v1/models/graphs/labels/identity"
REGRESS = {"signature_name": "regress_x_to_y"}
HALF_PLUS_TWO = [
    (":predict", {"instances": [2.0, 3.0, 4.0]}, {"predictions": [3.0, 3.5, 4.0]}),
    (":predict", {"inputs": [2.0, 3.0, 4.0]}, {"outputs": [3.0, 3.5, 4.0]}),
    (":predict", {"instances": [[1, 2], [3, 4]]}, {"predictions": [[2.5, 3.0], [3.5, 4.0]]}),
    (":predict", {"instances": [{"x": 2.0}], "signature_name": ""}, {"predictions": [3.0]}),
    (":predict", {"inputs": {"x": 2.0, "ignored": 1}}, {"outputs": 3.0}),
    (":regress", {**REGRESS, "examples": [{"x": 80.0}]}, {"results": [42.0]}),
    (
        ":regress",
        {**REGRESS, "context": {"x": 4.0}, "examples": [{}, {"x": [2.0]}]},
        {"results": [4.0, 3.0]},
    ),
    (
        ":classify",
        {"signature_name": "classify_x_to_y", "examples": [{"x": 2.0}]},
        {"results": [[["", 3.0]]]},
    ),
]


@pytest.mark.parametrize("model", ["generated", "half_plus_two", "half_plus_two_tf2"])
@pytest.mark.parametrize(("method", "body", "answer"), HALF_PLUS_TWO)
def test_half_plus_two(cluster, model, method, body, answer):
    if model != "generated":
        public_data("savedmodels")
    base = HALF if model == "generated" else f"/v1/models/graphs/labels/{model}"
    response = cluster.http.post(base + method, json=body)
    assert response.text == json.dumps(answer, separators=(",", ":"))


def test_half_plus_three(cluster):
    public_data("savedmodels")
    base = "/v1/models/graphs/labels/half_plus_three"
    assert cluster.post(f"{base}:predict", instances=[1.0, 2.0, 5.0])["predictions"] == [
        3.5,
        4,
        5.5,
    ]
    request = {"signature_name": "tensorflow/serving/regress", "examples": [{"x": 1.0}, {"x": 2.0}]}
    assert cluster.post(f"{base}:regress", **request) == {"results": [3.5, 4.0]}


def test_several_inputs_and_outputs_by_row_and_by_column(cluster):
    row = {"count": 2**62 + 1, "flag": True, "text": {"b64": "aGk="}, "value": [0.1, 2]}
    expected = {**row, "text": "hi", "text_bytes": {"b64": "aGk="}}
    assert cluster.post(f"{IDENTITY}:predict", instances=[row] * 2)["predictions"] == [expected] * 2
    outputs = cluster.post(f"{IDENTITY}:predict", inputs={k: [v] for k, v in row.items()})[
        "outputs"
    ]
    assert outputs == {name: [value] for name, value in expected.items()}


def test_nan_and_infinity_are_bare_tokens_both_ways_and_the_body_may_be_gzipped(cluster):
    body = gzip.compress(b'{"instances": [NaN, Infinity, -Infinity, 1]} trailing')
    headers = {"Content-Encoding": "gzip"}
    response = cluster.http.post(f"{HALF}:predict", content=body, headers=headers)
    assert response.text == '{"predictions":[NaN,Infinity,-Infinity,2.5]}'


def test_an_mxnet_model_answers_with_its_outputs_in_the_graphs_order(cluster, mxnet_models):
    inputs, expected = reference(mxnet_models, "several")
    columns = {name: tensor.tolist() for name, tensor in inputs.items()}
    outputs = cluster.post("/v1/models/checkpoints:predict", inputs=columns)["outputs"]
    assert list(outputs) == list(expected)
    for name, tensor in expected.items():
        np.testing.assert_allclose(outputs[name], tensor, atol=1e-5)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        (f"{HALF}:predict", '{"instances":["x","y"]}', 400, "not of expected type: float"),
        (f"{HALF}:predict", "", 400, "JSON Parse error: The document is empty"),
        (f"{HALF}:predict", '{"signature_name":100}', 400, "must be a string value"),
        (f"{HALF}:predict", '{"signature_name":"no","inputs":1}', 400, "regress_x_to_y"),
        (f"{HALF}:predict", '{"instances":[1],"inputs":[1]}', 400, "exactly one"),
        (f"{HALF}:predict", '{"instances":[]}', 400, "not empty"),
        (f"{HALF}:predict", '{"instances":[{"x":1,"extra":1}]}', 400, "The signature is"),
        (f"{HALF}:predict", '{"instances":[{"x":1},2]}', 400, "instances.1"),
        (f"{HALF}:regress", '{"signature_name":"regress_x_to_y","examples":[{"x":2}]}', 400, "x"),
        (f"{HALF}:regress", '{"examples":[{"x":[1,2.0]}]}', 400, "all floats"),
        (f"{HALF}:regress", '{"examples":[{"x":null}]}', 400, "null"),
        (f"{HALF}:classify", '{"examples":[{"x":2.0}]}', 400, "The signature is"),
        (f"{HALF}:guess", "{}", 400, "Malformed request"),
        (f"{IDENTITY}:predict", '{"signature_name":"int32","inputs":1.0}', 400, "int32"),
        ("/v1/models/half/versions/999:predict", '{"inputs":1}', 404, "It serves"),
        ("/v1/models/half/labels/none:predict", '{"inputs":1}', 400, "no label"),
        ("/v1/models/nobody:predict", '{"inputs":1}', 404, "half"),
        ("/v1/models/checkpoints/labels/wide:predict", '{"inputs":[[1]]}', 400, "default(data: fl"),
        (
            "/v1/models/graphs/labels/counter:predict",
            '{"signature_name":"incr_counter_by","instances":[0]}',
            400,
            "no rows in common",
        ),
    ],
)
def test_errors(cluster, path, body, status, message):
    response = cluster.http.post(path, content=body)
    assert response.status_code == status
    assert message in response.json()["error"]


def test_status_lists_every_version_or_the_one_asked_for(cluster):
    def available(version):
        status = {"error_code": "OK", "error_message": ""}
        return {"version": version, "state": "AVAILABLE", "status": status}

    every = cluster.http.get("/v1/models/checkpoints").json()["model_version_status"]
    assert every == [available("2"), available("1")]
    labelled = cluster.http.get("/v1/models/checkpoints/labels/%77ide").json()
    assert labelled == {"model_version_status": [available("2")]}
    assert cluster.http.get("/v1/models/checkpoints/versions/3").status_code == 404


@pytest.mark.parametrize(
    ("version", "file"),
    [(123, "half_plus_two_model"), (124, "saved_model_half_plus_two_tf2_2_versions")],
)
def test_metadata_equals_tf_servings(cluster, version, file):
    published = json.loads(public_data(f"protocols/tfserving/{file}_metadata.json").read_text())
    expected = published["metadata"]["signature_def"]["signature_def"]
    expected.pop("__saved_model_init_op", None)
    answer = cluster.http.get(f"/v1/models/graphs/versions/{version}/metadata").json()
    assert answer["model_spec"] == {"name": "graphs", "signature_name": "", "version": str(version)}
    assert answer["metadata"]["signature_def"]["signature_def"] == expected
