"""An archive's own code, which runs only where the config says so."""

import json
from contextlib import closing

import numpy as np
import pytest

from modelyard.config.schema import Limits, parse_model
from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import DeadlineExceeded, LoadError
from modelyard.core.tensors import string_tensor
from modelyard.offline.model import ChosenModel
from modelyard.runtimes.mxnet.native.runtime import load
from tests.fixtures.images import SHAPE, write_files

TRANSFORM = """
import json, pathlib, threading
import mxnet as mx

def model_fn(model_dir):
    return int(pathlib.Path(model_dir, "factor").read_text())

def transform_fn(factor, body, content_type, accept):
    values = json.loads(body) or threading.Event().wait()
    return json.dumps({content_type: (mx.nd.array(values) * factor).asnumpy().tolist()}), accept
"""


def echo(server, do="", path="/predictions/echo", headers=(), **request):
    return server.http.post(path, headers={"x-do": do, **dict(headers)}, **request)


def test_a_handler_gets_no_request_that_no_client_sent(server):
    assert echo(server).json()["calls"] == 1


@pytest.mark.parametrize(
    ("sent", "parts"),
    [
        ({"content": b"\0\xff"}, {"body": bytearray(b"\0\xff")}),
        ({"json": [{"a": 1}]}, {"body": [{"a": 1}]}),
        ({"content": "é", "headers": {"Content-Type": "text/plain"}}, {"body": "é"}),
        ({"data": {"a": "1 é"}}, {"a": bytearray("1 é".encode())}),
        (
            {
                "data": {"n": "2"},
                "files": {"img": b"\xff\r\n", "j": ("j", "[1]", "application/json")},
            },
            {"n": bytearray(b"2"), "img": bytearray(b"\xff\r\n"), "j": [1]},
        ),
        ({"path": "/models/echo/invoke?k=v"}, {"k": bytearray(b"v"), "body": bytearray()}),
        ({"path": "/predictions/echo?k=v"}, {"body": bytearray()}),
    ],
)
def test_parts_have_the_types_that_multi_model_server_gave(server, sent, parts):
    assert echo(server, **sent).json()["parts"] == {name: repr(v) for name, v in parts.items()}


def test_a_get_gives_it_the_query(server):
    assert server.http.get("/echo/predict?data=a").json()["parts"]["data"] == "bytearray(b'a')"


def test_a_job_knows_a_script_outside_the_archive_by_its_content(tmp_path):
    write_files(tmp_path, {"model/weights": "1"})
    keys = {"source": str(tmp_path / "model"), "handler": f"{tmp_path}/serve.py:handle"}
    model = ChosenModel("m", parse_model({"type": "mxnet", **keys}), Limits(), 1, keys["source"])
    identities = []
    for code in ("top = 5", "top = 3"):
        write_files(tmp_path, {"serve.py": code})
        identities.append(model.identity(print))
    assert identities[0] != identities[1]


def test_it_sets_its_answers_status_and_type_and_sees_no_api_key(server):
    made = echo(server, "create")
    assert (made.status_code, made.headers["content-type"]) == (201, "image/png")
    assert made.content == b"\x00\xff"
    answer = echo(server, headers={"Authorization": "Bearer secret"}).json()
    assert (answer["name"], answer["key"]) == ("echo", None)


@pytest.mark.parametrize(
    ("do", "status", "words"),
    [
        ("raise", 503, "Prediction failed: KeyError: 'no such city'"),
        ("refuse", 422, "Too blurred"),
        ("split", 503, "header b'X-A', which is not valid"),
        ("die", 503, "exited with status 3"),
    ],
)
def test_a_failure_belongs_to_its_own_request(server, do, status, words):
    answer = echo(server, do)
    assert (answer.status_code, answer.json()["code"]) == (status, status)
    assert words in answer.json()["message"]
    assert echo(server).status_code == 200


def test_a_part_that_is_not_what_it_says_never_reaches_the_handler(server):
    answer = echo(server, content="[1", headers={"Content-Type": "application/json"})
    assert (answer.status_code, answer.json()["type"]) == (400, "BadRequestException")


def test_other_protocols_send_it_a_body_a_row(server):
    answer = server.http.post("/v1/models/echo:predict", json={"instances": ["[1]", "hello"]})
    parts = [json.loads(row)["parts"]["body"] for row in answer.json()["predictions"]]
    assert parts == ["[1]", "bytearray(b'hello')"]


def test_a_scripts_errors_keep_their_status_and_lose_their_traceback(server):
    rows = np.ones((1, *SHAPE)).tolist()
    refused = server.http.post("/predictions/script", json=rows, headers={"Accept": "text/html"})
    assert (refused.status_code, refused.text) == (406, "No pages")
    failed = server.http.post("/predictions/script", content="a", headers={"Content-Type": "a/b"})
    assert failed.status_code == 500
    assert "a/b is not supported" in failed.text
    assert "Traceback" not in failed.text


def test_model_fn_and_transform_fn_run_and_one_that_hangs_is_ended(tmp_path):
    write_files(tmp_path, {"code/inference.py": TRANSFORM, "factor": "3"})
    with closing(load(tmp_path, LoadOptions(handler=True, call_seconds=2))) as runtime:

        def answer(body):
            return runtime.predict("serving_default", {"body": string_tensor([body])})["answer"][0]

        assert json.loads(answer("[1, 2]")) == {"application/json": [3, 6]}
        with pytest.raises(DeadlineExceeded, match="no answer in 2 s"):
            answer("[]")


def test_a_failed_initialisation_fails_the_load_and_leaves_the_folder_as_it_was(tmp_path):
    code = "class A:\n  def handle(s, d, c): ...\n  def initialize(s, c): import absent_package"
    write_files(tmp_path, {"service.py": code})
    with pytest.raises(LoadError, match=r"No module named 'absent_package'.*`requirements`"):
        load(tmp_path, LoadOptions(handler="service.py"))
    assert [path.name for path in tmp_path.iterdir()] == ["service.py"]


@pytest.mark.parametrize(
    ("handler", "words"), [(False, "set `handler: true`"), ("lost.py", "'lost.py' is not in")]
)
def test_code_does_not_run_unless_it_is_named(tmp_path, handler, words):
    marker = tmp_path / "ran"
    write_files(tmp_path, {"code/inference.py": f"open({str(marker)!r}, 'w')\nmodel_fn = None"})
    with pytest.raises(LoadError, match=words):
        load(tmp_path, LoadOptions(handler=handler))
    assert not marker.exists()
