import json
import subprocess

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.fixtures.isolation import CACHE, REPOSITORY
from tests.fixtures.mxnet_models import reference
from tests.fixtures.triton import Triton

SEVERAL = {
    "count": np.array([2**62 + 1, -1]),
    "flag": np.array([True, False]),
    "text": np.array(["é".encode(), b""], dtype=object),
    "value": np.array([[0.1, 2], [3, 4]], np.float32),
}


@pytest.fixture(scope="module", params=["http", "grpc"])
def triton(cluster, request):
    triton = Triton(cluster, request.param)
    yield triton
    triton.client.close()


def test_health_and_metadata(triton, cluster):
    client = triton.client
    assert client.is_server_live()
    # test_availability.py mends that model.
    assert client.is_server_ready() == (cluster.status()["late"]["state"] == "ready")
    assert client.is_model_ready("half")
    assert not client.is_model_ready("half", "999")
    assert "binary_tensor_data" in triton.as_json(client.get_server_metadata)["extensions"]
    metadata = triton.as_json(client.get_model_metadata, "checkpoints", "1")
    assert (metadata["versions"], metadata["platform"]) == (["1", "2"], "mxnet_mxnet")
    inputs = [(entry["name"], entry["datatype"]) for entry in metadata["inputs"]]
    assert inputs == [("zebra", "FP32"), ("apple", "FP32")]


def test_every_kind_of_tensor_comes_back_as_it_went(triton):
    result = triton.infer("graphs", SEVERAL, model_version="1", request_id="mine")
    for name, array in SEVERAL.items():
        np.testing.assert_array_equal(result.as_numpy(name), array, strict=True)
    response = triton.as_json(result.get_response)
    assert (response["id"], response["model_version"]) == ("mine", "1")


def test_json_and_binary_tensors_mix_in_one_call(cluster):
    triton = Triton(cluster, "http")
    wanted = [triton.api.InferRequestedOutput(name, name == "flag") for name in SEVERAL]
    result = triton.infer("graphs", SEVERAL, binary=False, outputs=wanted)
    assert result.as_numpy("text").tolist() == ["é", ""]
    for name in ("count", "flag", "value"):
        np.testing.assert_array_equal(result.as_numpy(name), SEVERAL[name], strict=True)


def test_mxnet_outputs_come_in_the_graphs_order(triton, mxnet_models):
    inputs, expected = reference(mxnet_models, "several")
    result = triton.infer("checkpoints", inputs)
    assert [o["name"] for o in triton.as_json(result.get_response)["outputs"]] == list(expected)
    for name, tensor in expected.items():
        np.testing.assert_allclose(result.as_numpy(name), tensor, atol=1e-5)


def test_a_32_mb_tensor_through_a_named_signature(triton):
    sent = np.random.default_rng(0).random((8, 2**20), np.float32)
    result = triton.infer("graphs", {"x": sent}, parameters={"signature_name": "float32"})
    np.testing.assert_array_equal(result.as_numpy("y"), sent)


def test_a_wrong_dtype_is_refused_with_the_signature(triton):
    with pytest.raises(InferenceServerException, match=r"got int64.*The signature is"):
        triton.infer("half", {"x": np.array([1])})


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"shape": [3]}, 400, "holds 3 values, got 2"),
        ({"shape": [-2]}, 400, "shape"),
        ({"shape": [2, 2**50]}, 413, "limits.max_body_bytes"),
        ({"datatype": "FP33"}, 400, "FP32"),
        ({"datatype": "UINT8", "data": [1, 300]}, 400, "300"),
        ({"data": None, "parameters": {"binary_data_size": 8}}, 400, "is 8 bytes, got 0"),
        ({"parameters": {"shared_memory_region": "a"}}, 400, "not supported"),
    ],
)
def test_a_tensor_that_is_not_as_declared_is_refused(cluster, changes, status, message):
    tensor = {"name": "x", "shape": [2], "datatype": "FP32", "data": [1, 2], **changes}
    response = cluster.http.post("/v2/models/half/infer", json={"inputs": [tensor]})
    assert response.status_code == status
    assert message in response.json()["error"]


def test_generate_and_its_stream_agree(cluster):
    options = {"temperature": 0, "stop": [" was"], "details": True}
    request = {"text_input": "Once upon a", "parameters": options}
    whole = cluster.post("/v2/models/gpt2/generate", **request)
    assert whole["text_output"].startswith(" time")
    assert whole["details"]["finish_reason"] == "stop_sequence"
    stream = cluster.http.post("/v2/models/gpt2/versions/1/generate_stream", json=request)
    events = [json.loads(line.removeprefix("data: ")) for line in stream.text.split("\n\n")[:-1]]
    assert "".join(event["text_output"] for event in events) == whole["text_output"]
    tokens = [token["id"] for token in whole["details"]["logprobs"]]
    assert [event["details"]["token"]["id"] for event in events] == tokens


def test_kserves_own_clients_work_over_v1_v2_and_grpc(cluster):
    if not (python := CACHE / "tools" / "kserve" / "bin" / "python").exists():
        pytest.skip("needs kserve, which .ci/install-tools installs")
    script = REPOSITORY / "tests" / "fixtures" / "kserve_calls.py"
    command = [python, "-I", script, cluster.url, cluster.grpc_address, "half"]
    read = json.loads(subprocess.check_output(command, timeout=120).splitlines()[-1])
    probes = ("v1 ready", "v2 live", "v2 ready", "grpc live", "grpc ready")
    calls = ("v1", "v2 json", "v2 binary", "grpc")
    assert read == dict.fromkeys(probes, True) | {name: [2.5, 3.0, 4.5] for name in calls}
