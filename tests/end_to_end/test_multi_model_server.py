"""Through the proxy, the short path and a real replica. The rest is tested without Ray."""

import json
import subprocess

import numpy as np
import pytest

from tests.fixtures.images import LABELS, SHAPE, logits, photo, saved, softmax
from tests.fixtures.programs import program
from tests.fixtures.triton import Triton

PHOTO = photo(*SHAPE[1:])
EXPECTED = softmax(logits(np.asarray(PHOTO).transpose(2, 0, 1)))


@pytest.mark.parametrize("method", ["PUT", "POST"])
def test_curl_gets_a_stock_archives_labels(cluster, tmp_path, method):
    PHOTO.save(tmp_path / "kitten.png")
    curl = [program("curl"), "-sS", "--noproxy", "*", "-X", method, "-T", tmp_path / "kitten.png"]
    best = json.loads(subprocess.check_output([*curl, f"{cluster.url}/predictions/zoo"]))
    assert [one["class"] for one in best] == [LABELS[i] for i in np.argsort(-EXPECTED[0])[:5]]


def test_grpc_and_the_handle_take_image_files(cluster, handle):
    result = Triton(cluster, "grpc").infer("zoo", {"data": np.array([saved(PHOTO)], object)})
    (by_handle,) = handle.predict.remote("zoo", [saved(PHOTO)]).result().values()
    for got in (result.as_numpy("softmax_output"), by_handle):
        np.testing.assert_allclose(got, EXPECTED, rtol=1e-4)


def test_invocations_and_ping(cluster):
    headers = {"Content-Type": "text/csv", "Accept": "text/csv"}
    answer = cluster.http.post("/invocations?model_name=half", content="2\n4", headers=headers)
    assert (answer.headers["content-type"], answer.text) == ("text/csv", "3.0\n4.0\n")
    assert cluster.http.post("/predictions/lost").json()["type"] == "ModelNotFoundException"
    assert cluster.http.get("/ping").json()["status"] in ("Healthy", "Partial Healthy")
