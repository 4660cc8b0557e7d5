"""The stock vision handler is matched without running it, and no other is taken for it."""

import io
import json
import subprocess

import numpy as np
import pytest

from modelyard.runtimes.images.resizing import resize
from modelyard.runtimes.images.stock_handler import is_stock_vision
from modelyard.runtimes.model_archive import find_handler
from modelyard.runtimes.mxnet.native.environment import process_variables
from tests.fixtures.images import SHAPE, photo, saved, write_files
from tests.fixtures.programs import program

SERVICE = "mxnet_vision_service.py"
JPEG = saved(photo(), "JPEG")
IMPORT = "from mms.model_service.mxnet_vision_service import MXNetVisionService\n"


def assert_same_labels(got, expected):
    assert [list(one) for one in got] == [["probability", "class"]] * 5
    assert [one["class"] for one in got] == [one["class"] for one in expected]
    probabilities = ([one["probability"] for one in answer] for answer in (got, expected))
    np.testing.assert_allclose(*probabilities, rtol=1e-4)


@pytest.mark.parametrize(
    "file",
    [
        JPEG,
        saved(photo(7, 5)),
        saved(photo(300, 211).convert("L"), "JPEG"),
        saved(photo().quantize(16), transparency=3),
    ],
    ids=["jpeg", "enlarged", "grey", "transparent"],
)
def test_it_answers_as_the_real_handler_does(server, file):
    stock, real = (server.http.post(f"/predictions/{n}", content=file) for n in ("stock", "real"))
    assert_same_labels(stock.json(), real.json())


@pytest.mark.parametrize(
    "arguments",
    [
        "-T FILE URL/predictions/stock",
        "-T FILE URL/predictions/stock/",
        "-X POST -T FILE URL/predictions/stock",
        "--data-binary @FILE URL/predictions/stock",
        "-F data=@FILE -F note=hello URL/predictions/stock",
        "-F input0=@FILE URL/stock/predict",
        "-T FILE -H Content-Type:application/x-image URL/invocations?model_name=stock",
        "-X POST -T FILE -H Transfer-Encoding:chunked URL/models/stock/invoke",
    ],
)
def test_curl_works_in_each_of_its_forms(server, tmp_path, arguments):
    (tmp_path / "kitten.jpg").write_bytes(JPEG)
    words = arguments.replace("FILE", "kitten.jpg").replace("URL", server.url).split()
    output = subprocess.check_output(
        [program("curl"), "-sS", "--noproxy", "*", *words], cwd=tmp_path
    )
    expected = server.http.post("/predictions/real", content=JPEG).json()
    assert_same_labels(json.loads(output), expected)


def test_an_edited_copy_is_not_imitated_but_its_graph_takes_tensors(server):
    rows = np.ones((1, *SHAPE)).tolist()
    for request in ({"content": JPEG}, {"json": rows}):
        answer = server.http.post("/predictions/edited", **request)
        assert answer.status_code == 400
        assert "set `handler: true`" in answer.json()["message"]
    assert server.http.post("/v1/models/edited:predict", json={"instances": rows}).is_success


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda code: {SERVICE: f"# Ours\n{code}".replace("\n", "\r\n")}, True),
        (lambda code: {SERVICE: f"{IMPORT}class Ours(MXNetVisionService):\n  pass"}, True),
        (lambda code: {SERVICE: f"{IMPORT}class Ours(MXNetVisionService):\n  top = 1"}, False),
        (lambda code: {SERVICE: code.replace("top=5", "top=3")}, False),
        (lambda code: {"mxnet_utils/image.py": "def read(data): ..."}, False),
        (lambda code: {SERVICE: "print 'Python 2'"}, False),
    ],
)
def test_it_is_recognised_by_its_code(vision_files, tmp_path, change, expected):
    write_files(tmp_path, vision_files | change(vision_files[SERVICE]))
    assert is_stock_vision(find_handler(tmp_path), tmp_path) is expected


def test_opencvs_filters_give_mxnets_pixels(handler_python, tmp_path):
    cases = [
        (size, interp) for size in [(224, 224), (17, 300), (45, 35), (1, 1)] for interp in (1, 2)
    ]
    np.save(tmp_path / "photo.npy", photo(90, 70))
    code = f"""if True:
        import sys, mxnet as mx, numpy as np
        image = mx.nd.array(np.load("photo.npy"), dtype="uint8")
        resized = (mx.image.imresize(image, w, h, i).asnumpy() for (h, w), i in {cases})
        np.savez("resized.npz", *resized)
    """
    variables = process_variables(handler_python)
    subprocess.run([handler_python, "-I", "-c", code], cwd=tmp_path, env=variables, check=True)
    references = np.load(io.BytesIO((tmp_path / "resized.npz").read_bytes())).values()
    for (size, interp), expected in zip(cases, references, strict=True):
        got = resize(photo(90, 70), size, ["opencv-bilinear", "opencv-bicubic"][interp - 1])
        np.testing.assert_array_equal(got, expected)
