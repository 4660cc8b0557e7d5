"""Exports through the protocols, `inspect` and offline jobs. scikit-learn gives the answers."""

import httpx
import numpy as np
import pytest
import tritonclient.http as triton
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

from modelyard.batching.runner import BatchRunner, Work
from modelyard.cli.main import app
from modelyard.core.tensors import string_tensor
from modelyard.offline import infer
from tests.fixtures import tiny_heads
from tests.fixtures.head_answers import EXPECTED
from tests.fixtures.offline_jobs import read_records, write_config, write_records
from tests.fixtures.onnx_bert import export_bert
from tests.released.without_ray import serving

IRIS = load_iris()
ROWS = IRIS.data[::30].astype(np.float32)


@pytest.fixture(scope="module")
def models():
    """Version 1 has numbers as its classes, and version 2 has names."""
    return {
        1: LogisticRegression(max_iter=500).fit(IRIS.data, IRIS.target),
        2: RandomForestClassifier(5, random_state=0).fit(IRIS.data, IRIS.target_names[IRIS.target]),
    }


@pytest.fixture(scope="module")
def config(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    for version, model in models.items():
        (folder / f"iris/{version}").mkdir(parents=True)
        (folder / f"iris/{version}/m.onnx").write_bytes(to_onnx(model, ROWS).SerializeToString())
    export_bert(tiny_heads.write_tiny_head(folder / "ranker", "bert", "pair"))
    sources = {name: {"type": "onnx", "source": str(folder / name)} for name in ("iris", "ranker")}
    return write_config(folder, **sources)


@pytest.fixture(scope="module")
def url(config):
    with serving(config) as url:
        yield url


def test_a_zipmap_comes_as_its_values_and_its_keys(url, models):
    for version, model in models.items():
        path = f"{url}/v1/models/iris/versions/{version}:predict"
        rows = httpx.post(path, json={"instances": ROWS.tolist()}).json()["predictions"]
        assert [row["output_label"] for row in rows] == model.predict(ROWS).tolist()
        assert all(row["output_probability_keys"] == model.classes_.tolist() for row in rows)
        scores = [row["output_probability"] for row in rows]
        np.testing.assert_allclose(scores, model.predict_proba(ROWS), atol=1e-5)


def test_a_text_pipeline_needs_no_locale_on_the_machine(load, tmp_path):
    words = TfidfVectorizer(token_pattern=r"\S+")
    model = make_pipeline(words, LogisticRegression()).fit(["card fee", "école", "дом"], [0, 1, 2])
    export = to_onnx(model, initial_types=[("text", StringTensorType([None]))])
    (tmp_path / "m.onnx").write_bytes(export.SerializeToString())
    texts = ["Card FEE", "ÉCOLE", "ДОМ fee"]
    answer = load(tmp_path).predict("serving_default", {"text": string_tensor(texts)})
    np.testing.assert_allclose(answer["output_probability"], model.predict_proba(texts), atol=1e-6)


def test_tritons_client_is_answered(url, models):
    with triton.InferenceServerClient(url.removeprefix("http://")) as client:
        assert client.get_model_metadata("iris")["platform"] == "onnxruntime_onnx"
        tensor = triton.InferInput("X", ROWS.shape, "FP32").set_data_from_numpy(ROWS)
        result = client.infer("iris", [tensor], model_version="2")
    assert result.as_numpy("output_label").astype(str).tolist() == models[2].predict(ROWS).tolist()


def test_requests_are_joined(load, config, models, monkeypatch):
    runtime, sizes = load(config.parent / "iris/1"), []
    run = runtime.run
    monkeypatch.setattr(
        runtime, "run", lambda inputs: sizes.append(len(inputs["X"])) or run(inputs)
    )
    works = [Work(runtime.signatures["serving_default"], {"X": row[None]}) for row in ROWS]
    runner = BatchRunner(runtime, 32)
    runner.run(works)
    sizes.clear()
    scores = [answer["output_probability"][0] for answer in runner.run(works)]
    assert sizes[0] == len(ROWS)
    np.testing.assert_allclose(scores, models[1].predict_proba(ROWS), atol=1e-5)


def test_inspect_shows_the_signature_and_a_request(config):
    report = (
        CliRunner()
        .invoke(app, ["inspect", str(config.parent / "iris")], catch_exceptions=False)
        .output
    )
    for line in ("Type: onnx", "Versions: 1, 2", "X: float32[?, 4]", "skl2onnx", "iris:predict"):
        assert line in report


def test_an_offline_job_predicts(config, models, tmp_path):
    records = write_records(tmp_path / "in.jsonl", [{"inputs": row} for row in ROWS.tolist()])
    infer("iris", "predict", records, tmp_path / "out", config=config, workers=0)
    (output,) = (tmp_path / "out").glob("*-00001")
    labels = [record["prediction"]["output_label"] for record in read_records(output)]
    assert labels == models[2].predict(ROWS).tolist()


def test_a_cross_encoder_scores_over_http_and_offline(url, config, tmp_path):
    query, documents = tiny_heads.QUERIES[0], tiny_heads.DOCUMENTS[:3]
    expected = pytest.approx(EXPECTED["bert"]["pair"][0][:3], abs=2e-5)
    body = {"model": "ranker", "query": query, "documents": documents}
    results = httpx.post(f"{url}/v1/rerank", json=body).json()["results"]
    assert [one["relevance_score"] for one in sorted(results, key=lambda r: r["index"])] == expected

    pairs = [{"inputs": query, "targets": document} for document in documents]
    records = write_records(tmp_path / "in.jsonl", pairs)
    infer("ranker", "score", records, tmp_path / "out", config=config, workers=0)
    (output,) = (tmp_path / "out").glob("*-00001")
    assert [record["score"] for record in read_records(output)] == expected
