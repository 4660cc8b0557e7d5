"""Real runtimes that take images: over each protocol, in `inspect` and `check`, and offline."""

import base64
import json
import shutil
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tritonclient.http as triton
from PIL import Image
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.core.errors import ConfigError
from modelyard.offline import infer
from tests.fixtures.images import (
    LABELS,
    logits,
    onnx_file,
    photo,
    saved,
    softmax,
    stock_vision_files,
    write_files,
)
from tests.fixtures.offline_jobs import read_records, write_config, write_records
from tests.fixtures.tflite_models import half_plus_two_tflite
from tests.released.without_ray import serving

PHOTOS = [photo(45, 70, 0), photo(31, 20, 1)]
FILES = [saved(image) for image in PHOTOS]
B64 = [{"b64": base64.b64encode(file).decode()} for file in FILES]
RESIZED = np.float32([image.resize((16, 12), Image.Resampling.BILINEAR) for image in PHOTOS])
PIXELS = (RESIZED.transpose(0, 3, 1, 2) / 255 - 0.5) / 0.5
CHECKPOINT = {
    "preprocessor_config.json": {"size": {"height": 12, "width": 16}},
    "config.json": {"model_type": "vit", "id2label": dict(enumerate(LABELS))},
}
MEANS = """
class Model:
    def __init__(self, folder): ...
    def predict(self, inputs):
        return {"means": next(iter(inputs.values())).mean(axis=(1, 2))}
"""
DECODES_ITSELF = """
import numpy as np
class Model:
    def __init__(self, folder): ...
    def predict(self, inputs):
        return {"bytes": np.array([len(file) for file in next(iter(inputs.values()))])}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    write_files(folder / "vit", CHECKPOINT | {"model.onnx": onnx_file()})
    write_files(folder / "means", {"model.py": MEANS})
    write_files(folder / "itself", CHECKPOINT | {"model.py": DECODES_ITSELF})
    vit = CHECKPOINT | {"model.onnx": onnx_file()}
    plain = CHECKPOINT["preprocessor_config.json"] | {"do_normalize": False}
    write_files(folder / "two" / "1", vit)
    write_files(folder / "two" / "2", vit | {"preprocessor_config.json": plain})
    write_files(folder / "gap", vit | {"synset.txt": "ant\n\nbee"})
    stock = {name: file for name, file in stock_vision_files().items() if name[:5] != "model"}
    write_files(folder / "short", stock | {"model.onnx": onnx_file(), "synset.txt": "ant\nbee"})
    return folder


@pytest.fixture(scope="module")
def http(folder):
    config = write_config(
        folder,
        **{n: {"type": "onnx", "source": str(folder / n)} for n in ("vit", "two", "gap", "short")},
        means={"type": "python", "source": str(folder / "means"), "image": {"size": [12, 16]}},
        itself={"type": "python", "source": str(folder / "itself")},
    )
    with serving(config) as url, httpx.Client(base_url=url, trust_env=False) as client:
        yield client


def predictions(http, model, instances):
    answer = http.post(f"/v1/models/{model}:predict", json={"instances": instances})
    assert answer.status_code == 200, answer.text
    return answer.json()["predictions"]


def test_tf_serving_takes_b64_and_still_takes_tensors(http):
    for instances in (B64, [{"pixel_values": file} for file in B64], PIXELS.tolist()):
        np.testing.assert_allclose(predictions(http, "vit", instances), logits(PIXELS), atol=1e-6)


@pytest.mark.parametrize("shape", [[2], [2, 1]])
def test_tritons_client_sends_a_bytes_tensor(http, shape):
    files = triton.InferInput("pixel_values", shape, "BYTES")
    files.set_data_from_numpy(np.array(FILES, object).reshape(shape))
    with triton.InferenceServerClient(http.base_url.netloc.decode()) as client:
        got = client.infer("vit", [files]).as_numpy("logits")
    np.testing.assert_allclose(got, logits(PIXELS), atol=1e-6)


def test_a_raw_body_gets_the_checkpoints_labels_with_probabilities(http):
    best = http.post("/predictions/vit", content=FILES[0]).json()
    expected = softmax(logits(PIXELS))[0]
    assert [one["class"] for one in best] == [LABELS[i] for i in np.argsort(-expected)[:5]]
    np.testing.assert_allclose([one["probability"] for one in best], -np.sort(-expected)[:5], 1e-5)


def test_each_version_has_its_own_settings(http):
    for version, pixels in ((1, PIXELS), (2, PIXELS / 2 + 0.5)):
        got = predictions(http, f"two/versions/{version}", B64)
        np.testing.assert_allclose(got, logits(pixels), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "words"), [("gap", "Line 2 of synset.txt is blank"), ("short", "a line a score")]
)
def test_a_client_that_expects_labels_never_gets_bare_scores(http, model, words):
    answer = http.post(f"/predictions/{model}", content=FILES[0])
    assert answer.status_code == 400
    assert words in answer.json()["message"]
    assert np.shape(predictions(http, model, B64)) == (2, len(LABELS))


def test_python_code_gets_pixels_only_where_the_config_asks(http):
    means = RESIZED.mean(axis=(1, 2))
    np.testing.assert_allclose(predictions(http, "means", B64), means, 1e-5)
    np.testing.assert_allclose(http.put("/predictions/means", content=FILES[0]).json(), means[:1])
    assert predictions(http, "itself", B64) == list(map(len, FILES))


def test_inspect_shows_the_recipe_and_a_request_with_a_file(folder):
    shown = CliRunner().invoke(app, ["inspect", str(folder / "vit")]).stdout
    assert "Images: JPEG or PNG as pixel_values" in shown
    assert "size: [12, 16]" in shown
    assert "/predictions/vit -T photo.jpg" in shown


def test_check_finds_a_setting_that_would_stop_the_load(tmp_path):
    write_files(tmp_path, {"model.onnx": onnx_file(), "preprocessor_config.json": {"do_pad": True}})
    config = write_config(tmp_path, m={"type": "onnx", "source": str(tmp_path), "image": True})
    result = CliRunner().invoke(app, ["check", str(config)])
    assert result.exit_code == 1
    assert "sets 'do_pad'" in result.output


def test_a_job_gives_pixels_to_code_that_declares_no_inputs(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {"type": "python", "source": str(folder / "means"), "image": {"size": [12, 16]}}
    write_config(tmp_path, means=keys)
    write_records(Path("a.jsonl"), [{"inputs": file} for file in B64])
    infer("means", "predict", "a.jsonl", "a", workers=0)
    records = read_records(Path("a", "infer-predict.jsonl-00000-of-00001"))
    np.testing.assert_allclose([r["prediction"] for r in records], RESIZED.mean(axis=(1, 2)), 1e-5)


def test_a_job_reads_json_lines_and_parquet_and_keeps_a_bad_image_to_its_record(
    folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path, vit={"type": "onnx", "source": str(folder / "vit")})
    files = [FILES[0], FILES[0][:99], FILES[1]]
    write_records(
        Path("a.jsonl"), [{"inputs": {"b64": base64.b64encode(f).decode()}} for f in files]
    )
    pq.write_table(pa.table({"inputs": files}), "b.parquet")
    pq.write_table(pa.table({"inputs": [{"bytes": f, "path": "x"} for f in files]}), "c.parquet")
    for name in ("a.jsonl", "b.parquet", "c.parquet"):
        infer("vit", "predict", name, name[0], workers=0)
        first, bad, last = read_records(Path(name[0], "infer-predict.jsonl-00000-of-00001"))
        got = [first["prediction"], last["prediction"]]
        np.testing.assert_allclose(got, logits(PIXELS), atol=1e-6)
        assert "cut short" in bad["error"]["cause"]
    write_config(tmp_path, vit={"type": "onnx", "source": str(folder / "vit"), "image": {"std": 9}})
    with pytest.raises(ConfigError, match="image"):
        infer("vit", "predict", "a.jsonl", "a", workers=0)


def test_settings_beside_a_file_count_in_a_job_unless_the_first_release_began_it(
    folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(half_plus_two_tflite(), "m")
    shutil.copy(folder / "vit/preprocessor_config.json", "m")
    write_config(tmp_path, m={"type": "tflite", "source": "m/model.tflite"})
    write_records(Path("a.jsonl"), [{"inputs": [1.0]}])
    job = partial(infer, "m", "predict", "a.jsonl", "out", workers=0)
    job()
    with Path("m/preprocessor_config.json").open("a") as settings:
        settings.write("\n")
    with pytest.raises(ConfigError, match=r"preprocessor_config\.json"):
        job()

    [path] = Path("out").glob("summary-*")
    summary = json.loads(path.read_text())
    del summary["job"]["takes_images"]
    model = summary["job"]["model"]
    summary["job"]["model"] = {key: model[key] for key in model if not key.startswith("file ")}
    path.write_text(json.dumps(summary))
    assert job().resumed == 1
