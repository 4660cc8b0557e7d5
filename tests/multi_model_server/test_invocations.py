"""Content types, model selection and errors, for a model with no handler."""

import io
import json
import os
import subprocess

import numpy as np
import pytest
from starlette.testclient import TestClient

from modelyard.config.schema import parse_config
from modelyard.core.calls import Prediction, Reply
from modelyard.core.errors import InferenceFailed, ModelUnavailable, Overloaded
from modelyard.core.status import ModelStatus
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from tests.fixtures.images import SHAPE, logits, photo, saved, softmax
from tests.fixtures.isolation import CACHE, REPOSITORY

ROWS = np.random.default_rng(0).integers(0, 256, (2, *SHAPE)).astype(np.float32)
EXPECTED = softmax(logits(ROWS))
CSV = "\r\n".join(",".join(map(str, row)) for row in ROWS.reshape(2, -1))
JSON, NPY = "application/json", "application/x-npy"


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def post(server, content_type, body, accept="*/*"):
    headers = {"Content-Type": content_type, "Accept": accept}
    return server.http.post("/invocations?model_name=plain", content=body, headers=headers)


def case(*values):
    return pytest.param(*values, id="")


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        case("Application/JSON; charset=utf-8", json.dumps(ROWS.tolist())),
        case(JSON, json.dumps({"data": ROWS.tolist()})),
        case("application/x-www-form-urlencoded", json.dumps(ROWS.tolist())),
        case("application/x-www-form-urlencoded", f"data={ROWS.tolist()}&other=1"),
        case("text/csv", f"\ufeff{CSV}\r\n  \r\n"),
        case("text/csv", CSV.replace(".0", "").replace("\r\n", ",")),
        case(NPY, npy(np.asfortranarray(ROWS.astype(">f8")))),
        case("application/octet-stream", npy(ROWS.astype(np.uint8))),
    ],
)
def test_each_content_type_gives_the_graphs_output(server, content_type, body):
    np.testing.assert_allclose(post(server, content_type, body).json(), EXPECTED, rtol=1e-4)


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("text/html, text/csv, application/json", "text/csv"),
        (f"text/csv;q=0.5,{NPY}", NPY),
        ("", JSON),
    ],
)
def test_accept_chooses_the_answers_format(server, accept, chosen):
    assert post(server, NPY, npy(ROWS), accept).headers["content-type"] == chosen


@pytest.mark.parametrize(
    ("content_type", "body", "words"),
    [
        case(JSON, "", "The body is empty"),
        case(JSON, "[[1]]\n[[2]]", "JSON Parse error"),
        case(JSON, '{"a": [1], "b": [2]}', "needs a form field or a JSON key"),
        case("text/csv", "1,2\n3,4", "should have 576 values, got 2"),
        case("text/csv", f"width,height\n{CSV}", "no header"),
        case("text/csv", CSV.replace(",", ",,", 1), "no empty cell"),
        case("text/csv", CSV.replace(",", ";"), "between commas"),
        case(NPY, npy(np.array([{"a": 1}])), "pickled objects"),
        case(NPY, npy(ROWS)[:-4], "header promises"),
        case(NPY, npy(ROWS).replace(b"(2, 3, 12, 16)", b"(9999999999,9)"), "header promises"),
        case(NPY, "[1]", "not a .npy file"),
        case("application/xml", "<a/>", "Send them with the Content-Type"),
        case("image/png", saved(photo()), "give the model an `image` key"),
        case("multipart/form-data", "x", "needs a boundary"),
        case("multipart/form-data; boundary=b", "--b\r\n\r\n[1]", "cut short"),
        case("application/x-www-form-urlencoded", "data=[1]&data=[2]", "'data' twice"),
    ],
)
def test_a_bad_body_gets_400_in_its_servers_format(server, content_type, body, words):
    answer = post(server, content_type, body)
    error = answer.json()
    assert (answer.status_code, error["code"], error["type"]) == (400, 400, "BadRequestException")
    assert words in error["message"]


@pytest.mark.parametrize(
    ("request_line", "status", "kind", "words"),
    [
        ("POST /predictions/lost", 404, "ModelNotFoundException", "Model not found: lost"),
        ("POST /invocations", 400, "BadRequestException", "Parameter model_name is required."),
        ("POST /predictions", 404, "ResourceNotFoundException", "Not Found"),
        ("DELETE /predictions/plain", 405, "MethodNotAllowedException", "Not Allowed"),
    ],
)
def test_a_wrong_route_or_model_is_named(server, request_line, status, kind, words):
    answer = server.http.request(*request_line.split(), json=[1])
    assert (answer.status_code, answer.json()["type"]) == (status, kind)
    assert words in answer.json()["message"]


def client_of(answer=None, keys=None, limits=(), **states):
    class Backend:
        async def answer(self, calls):
            return [Reply(answer or Prediction(call.inputs, "", 1), 1) for call in calls]

    models = {name: {"type": "mxnet", "source": name} for name in states}
    statuses = {name: ModelStatus("mxnet", state, None, []) for name, state in states.items()}
    config = parse_config({"models": models, "limits": dict(limits)})
    gateway = Gateway(config, dict.fromkeys(states, Backend()), Observer(statuses.copy, dict))
    return TestClient(build_http_app(gateway, ApiKeys(keys)))


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        ("ready", "ready", "Healthy"),
        ("ready", "failed", "Partial Healthy"),
        ("failed", "loading", "Unhealthy"),
    ],
)
def test_ping_is_200_with_the_models_health_and_needs_no_key(a, b, status):
    answer = client_of(keys="secret", a=a, b=b).get("/ping")
    assert (answer.status_code, answer.json()) == (200, {"status": status})


def test_the_only_model_needs_no_name_but_keys_and_limits_apply():
    with client_of(
        keys="secret", limits={"max_body_bytes": 20, "max_rows": 2}, a="ready"
    ) as client:
        for path in ("/invocations", "/predictions/a/ping", "/a/predict", "/models/a/invoke"):
            assert client.post(path, json=[1]).json()["code"] == 401
        client.headers["Authorization"] = "Bearer secret"
        assert client.post("/invocations", json=[1, 2]).json() == [1, 2]
        assert "limits.max_rows" in client.post("/invocations", json=[1, 2, 3]).json()["message"]
        assert client.put("/predictions/a", content=bytes(21)).status_code == 413
        assert "/predictions/{model}" in client.get("/openapi.json").json()["paths"]


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (Overloaded, "ServiceUnavailableException"),
        (ModelUnavailable, "ServiceUnavailableException"),
        (InferenceFailed, "InternalServerException"),
    ],
)
def test_a_full_queue_and_a_failed_model_are_503(error, kind):
    answer = client_of(error("Why."), a="ready").post("/invocations", json=[1])
    assert (answer.status_code, answer.json()) == (
        503,
        {"code": 503, "type": kind, "message": "Why."},
    )


def test_sagemakers_own_predictors_and_serializers_work(server, tmp_path):
    if not (python := CACHE / "tools" / "sagemaker" / "bin" / "python").exists():
        pytest.skip("needs sagemaker, which .ci/install-tools installs")
    np.save(tmp_path / "rows.npy", ROWS)
    photo().save(tmp_path / "photo.jpg")
    script = REPOSITORY / "tests" / "fixtures" / "sagemaker_calls.py"
    variables = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "AWS_ENDPOINT_URL": server.url}
    variables |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
    variables |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    command = [python, "-I", script, server.url, "rows.npy", "photo.jpg"]
    output = subprocess.check_output(command, cwd=tmp_path, env=variables, timeout=300)
    read = json.loads(output.splitlines()[-1])
    labels = server.http.post("/predictions/stock", content=(tmp_path / "photo.jpg").read_bytes())
    assert read.pop("photo") == labels.json()
    status, words = read.pop("error")
    assert status == 400
    assert "do not fit" in words
    assert len(read) == 11
    for name, got in read.items():  # The script adds 1.
        np.testing.assert_allclose(got, EXPECTED + name.startswith("script"), 1e-4, err_msg=name)
