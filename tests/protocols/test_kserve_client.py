"""Requests as KServe 0.21's clients sent them. The end-to-end tests run those clients."""

import struct

import httpx
import pytest
from tritonclient.grpc import service_pb2

from modelyard.core.errors import InvalidRequest
from modelyard.protocols.grpc_services import RPCS

INFER = "/v2/models/double/infer"
AS_JSON = (
    b'{"id":"a","model_name":"double","inputs":'
    b'[{"name":"x","shape":[1,2],"datatype":"FP32","data":[1.0,2.0]}]}'
)
AS_BINARY = (
    b'{"id":"a","model_name":"double","inputs":'
    b'[{"name":"x","shape":[1,2],"datatype":"FP32","parameters":{"binary_data_size":8}}]}'
    b"\x00\x00\x80?\x00\x00\x00@"
)
INTEGERS_TO_CAST = (
    b'\n\x06double\x1a\x01a"\x11\n\x0bcast_inputs\x12\x02\x08\x01*&\n\x01x\x12\x05INT64'
    b'\x1a\x02\x01\x02"\x16\n\x10binary_data_size\x12\x02\x10\x10:\x10'
    b"\x01\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00"
)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (AS_JSON, {}),
        (AS_BINARY, {"inference-header-content-length": "124"}),
        (AS_JSON.replace(b"double", b"count"), {}),
    ],
    ids=["json", "binary", "another name"],
)
def test_a_body_may_name_a_model_and_the_route_decides(server, body, headers):
    assert httpx.post(server.url + INFER, content=body, headers=headers).json() == {
        "id": "a",
        "model_name": "double",
        "model_version": "1",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [2, 4]}],
    }


@pytest.mark.parametrize(("model", "ready"), [("double", True), ("broken", False)])
def test_a_models_v1_route_says_whether_it_is_ready(server, model, ready):
    answer = httpx.get(f"{server.url}/v1/models/{model}").json()
    assert (answer["name"], answer["ready"]) == (model, ready)


async def test_cast_inputs_is_honoured_as_a_grpc_bool(server):
    answer = await RPCS["ModelInfer"].answer(server.gateway, INTEGERS_TO_CAST)
    assert answer.raw_output_contents == [struct.pack("<2f", 2, 4)]


@pytest.mark.parametrize(
    ("name", "field", "value", "message"),
    [
        ("cast_inputs", "bool_param", False, "got int64"),
        ("signature_name", "int64_param", 2, "should be text, got 2"),
        ("signature_name", "string_param", "other", "'other'"),
    ],
)
async def test_a_grpc_parameter_is_read_whatever_its_type(server, name, field, value, message):
    request = service_pb2.ModelInferRequest.FromString(INTEGERS_TO_CAST)
    setattr(request.parameters[name], field, value)
    with pytest.raises(InvalidRequest, match=message):
        await RPCS["ModelInfer"].answer(server.gateway, request.SerializeToString())
