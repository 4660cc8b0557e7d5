import json

import numpy as np
import psutil
import pytest

from tests.fixtures.triton import Triton


def test_batches_of_1_3_and_1_against_a_fixed_shape(cluster):
    for rows in ([[2.0]], [[2.0], [4.0], [6.0]], [[8.0]]):
        answer = cluster.post("/v1/models/lite/labels/half_plus_two:predict", instances=rows)
        assert answer["predictions"] == [[x / 2 + 2] for (x,) in rows]


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_it_answers_the_open_inference_protocol(cluster, transport):
    inputs = {"x": np.array([[2], [4]], np.float32)}
    result = Triton(cluster, transport).infer("lite", inputs, model_version="1")
    assert result.as_numpy("y").tolist() == [[3], [4]]


def test_an_exported_gpt2_completes_streams_scores_and_gives_logits(cluster, handle):
    request = {"model": "lite", "prompt": [5, 6, 7], "temperature": 0, "logprobs": 0}
    (whole,) = cluster.post("/v1/completions", **request)["choices"]
    events = cluster.http.post("/v1/completions", json={**request, "stream": True}).text
    chunks = [json.loads(line.removeprefix("data: ")) for line in events.split("\n\n")[:-2]]
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == whole["text"]
    assert cluster.post("/v1/score", model="lite", inputs=["a"], targets=["b"])["scores"][0] < 0

    (logits,) = handle.predict.remote("lite", [[5, 6, 7] + [0] * 61]).result().values()
    best = logits[0, 2].max() - np.logaddexp.reduce(logits[0, 2])
    assert whole["logprobs"]["token_logprobs"][0] == pytest.approx(best, abs=1e-4)


def test_a_prompt_past_the_window_gets_a_400_with_the_numbers(cluster):
    response = cluster.http.post("/v1/completions", json={"model": "lite", "prompt": [5] * 70})
    assert response.status_code == 400
    assert "70" in response.text
    assert "64" in response.text


def test_the_replica_loads_neither_tensorflow_nor_jax(cluster):
    replica = psutil.Process(cluster.status()["lite"]["replicas"][0]["pid"])
    libraries = " ".join(mapping.path for mapping in replica.memory_maps())
    assert "litert" in libraries
    assert "libtensorflow" not in libraries
    assert "jaxlib" not in libraries
