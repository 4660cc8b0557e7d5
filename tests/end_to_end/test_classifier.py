import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.fixtures.public_data import public_data


def token_rows(count):
    return np.random.default_rng(0).integers(0, 500, (count, 20))


def test_the_example_gets_88_percent_of_the_test_split(cluster):
    with public_data("banking77/test.csv").open(newline="", encoding="utf-8") as file:
        questions = list(csv.DictReader(file))
    texts = [question["text"] for question in questions]
    results = cluster.post("/v1/classify", model="intent", input=texts, top_k=1)["results"]
    right = [best["label"] == q["category"] for (best,), q in zip(results, questions, strict=True)]
    assert np.mean(right) >= 0.88


def test_labels_come_best_first_with_probabilities(cluster):
    (result,) = cluster.post("/v1/classify", model="intent", input="Lost card", top_k=99)["results"]
    scores = [entry["score"] for entry in result]
    assert len(scores) == 77
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) == pytest.approx(1, abs=1e-4)


def test_any_number_of_rows_gets_exactly_its_own_answers(cluster, handle):
    rows = token_rows(100_000)
    (whole,) = handle.predict.remote("intent", rows).result().values()
    assert whole.shape == (100_000, 77)

    def ask(span):
        path = "/v1/models/intent:predict"
        return cluster.post(path, instances=rows[span].tolist())["predictions"]

    spans = [slice(at, at + size) for at in range(0, 100_000, 9_001) for size in (1, 7, 97)]
    spans.append(slice(-1, None))
    with ThreadPoolExecutor(16) as pool:
        for span, answer in zip(spans, pool.map(ask, spans), strict=True):
            np.testing.assert_allclose(answer, whole[span], atol=1e-5)
