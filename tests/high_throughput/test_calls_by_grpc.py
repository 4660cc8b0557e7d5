"""A small call travels by Serve's gRPC, which fails and cancels in ways of its own."""

import base64
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.fixtures.cluster import wait_until

STORY = {"model": "gpt2", "prompt": "Once upon a time", "temperature": 0, "ignore_eos": True}


def test_a_small_call_may_have_an_answer_beyond_serves_4_mib(cluster):
    request = {"model": "minilm", "encoding_format": "base64"}
    answers = cluster.post("/v1/embeddings", **request, input=["a"] * 3000)["data"]
    vectors = np.stack([np.frombuffer(base64.b64decode(a["embedding"]), "f4") for a in answers])
    (alone,) = cluster.post("/v1/embeddings", model="minilm", input="a")["data"]
    assert vectors.nbytes > 4 * 2**20
    np.testing.assert_allclose(vectors, [alone["embedding"]] * 3000, atol=1e-5)


@pytest.mark.long
def test_killing_the_replica_breaks_neither_a_stream_nor_a_request(cluster):
    short, long = {**STORY, "max_tokens": 60}, {**STORY, "max_tokens": 100}
    expected = [
        cluster.post("/v1/completions", **one)["choices"][0]["text"] for one in (short, long)
    ]
    victims, texts = cluster.replica_pids("gpt2"), []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cluster.post, "/v1/completions", **long)
        with cluster.http.stream(
            "POST", "/v1/completions", json={**short, "stream": True}
        ) as stream:
            for line in stream.iter_lines():
                if line.startswith("data: {"):
                    texts.append(json.loads(line.removeprefix("data: "))["choices"][0]["text"])
                    if len(texts) == 3:
                        os.kill(victims.pop(), signal.SIGKILL)
        assert ["".join(texts), waiting.result()["choices"][0]["text"]] == expected
    wait_until(lambda: cluster.metric("retries_total", model="gpt2") >= 2, 20)


def test_a_client_that_leaves_stops_its_completions(cluster):
    def written():
        return cluster.metric("tokens_total", model="gpt2", kind="completion")

    def is_still():
        earlier = written()
        time.sleep(3)  # replicas report every second
        return written() == earlier

    wait_until(is_still)
    before = written()
    request = {**STORY, "max_tokens": 1000, "n": 4, "temperature": 1, "stream": True}
    with cluster.http.stream("POST", "/v1/completions", json=request) as stream:
        next(stream.iter_lines())
    wait_until(is_still)
    assert 0 < written() - before < 2000
