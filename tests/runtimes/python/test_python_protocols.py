"""A Python model that declares nothing, through each protocol's own requests."""

import io
from textwrap import dedent

import httpx
import numpy as np
import pytest
import tritonclient.http as triton

from tests.fixtures.offline_jobs import write_config
from tests.released.without_ray import serving

MODEL = """
    class Model:
        def __init__(self, folder):
            self.factor = float((folder / "factor.txt").read_text())
        def predict(self, inputs):
            if (inputs["x"] == 13).any():
                raise RuntimeError("unlucky")
            return {"y": inputs["x"] * self.factor, "sum": inputs["x"].sum(axis=-1)}
"""


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    (folder / "model.py").write_text(dedent(MODEL))
    (folder / "factor.txt").write_text("2")
    config = write_config(folder, m={"type": "python", "source": str(folder)})
    with serving(config) as url, httpx.Client(base_url=url) as client:
        yield client


@pytest.mark.parametrize("instances", [[[1, 2]], [{"x": [1, 2]}]])
def test_tf_servings_rows(http, instances):
    answer = http.post("/v1/models/m:predict", json={"instances": instances}).json()
    assert answer == {"predictions": [{"y": [2, 4], "sum": 3}]}


def test_tf_servings_columns_and_metadata(http):
    answer = http.post("/v1/models/m:predict", json={"inputs": {"x": [0.5]}}).json()
    assert answer == {"outputs": {"y": [1], "sum": 0.5}}
    metadata = http.get("/v1/models/m/metadata").json()["metadata"]
    assert list(metadata["signature_def"]["signature_def"]) == ["serving_default"]


def test_the_open_inference_protocol(http):
    with triton.InferenceServerClient(http.base_url.netloc.decode()) as client:
        assert client.get_model_metadata("m")["platform"] == "python"
        x = triton.InferInput("x", [1, 2], "FP32").set_data_from_numpy(np.float32([[1, 2]]))
        result = client.infer("m", [x], outputs=[triton.InferRequestedOutput("y")])
        np.testing.assert_array_equal(result.as_numpy("y"), np.float32([[2, 4]]), strict=True)
        assert result.as_numpy("sum") is None
        with pytest.raises(triton.InferenceServerException, match=r"no output 'z'.*gave: y, sum"):
            client.infer("m", [x], outputs=[triton.InferRequestedOutput("z")])


@pytest.mark.parametrize("path", ["/predictions/m", "/invocations"])
def test_multi_model_servers_and_sagemakers_routes(http, path):
    np.save(npy := io.BytesIO(), np.float32([[1, 2]]))
    bodies = {
        "application/json": "[[1, 2]]",
        "text/csv": "1,2",
        "application/x-npy": npy.getvalue(),
    }
    for kind, body in bodies.items():
        headers = {"Content-Type": kind, "Accept": "application/json"}
        assert http.post(path, content=body, headers=headers).json() == {"y": [[2, 4]], "sum": [3]}


@pytest.mark.parametrize("read", ["i.get('x', [0])", "i['x'] if 'x' in i else [0]"])
def test_an_array_without_a_name_is_not_passed_over_for_a_default(tmp_path, read):
    (tmp_path / "model.py").write_text(
        "class Model:\n  def __init__(self, folder): pass\n"
        f"  def predict(self, i): return {{'y': {read}}}"
    )
    config = write_config(tmp_path, m={"type": "python", "source": str(tmp_path)})
    with serving(config) as url:
        assert httpx.post(f"{url}/predictions/m", json={"x": [5]}).json() == [5]
        refused = httpx.post(f"{url}/predictions/m", json=[5])
    assert refused.status_code == 400
    assert "looked for 'x'" in refused.text


def test_a_csv_keeps_every_digit_of_an_int64(http):
    def summed(text):
        answer = http.post("/predictions/m", content=text, headers={"Content-Type": "text/csv"})
        return answer.json()["sum"]

    assert summed(f"{2**62 + 1},{-(2**63)}") == [1 - 2**62]
    assert summed(f"{2**63},0") == [2.0**63]


def test_an_exception_reaches_the_client_without_its_trace(http):
    answer = http.post("/v1/models/m:predict", json={"instances": [[13]]})
    assert answer.status_code == 500
    assert answer.json() == {"error": "predict failed: RuntimeError: unlucky"}
