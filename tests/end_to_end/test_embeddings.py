import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from tests.fixtures.public_data import public_data

ENCODERS = {"minilm": 384, "use": 512}


def embed(client, model, texts, **options):
    data = client.embeddings.create(model=model, input=texts, **options).data
    assert [item.index for item in data] == list(range(len(data)))
    return np.array([item.embedding for item in data], np.float32)


def test_use_from_the_hub_gives_the_published_values(client):
    published = json.loads(public_data("use_published_values.json").read_text())
    (case,) = next(entry["cases"] for entry in published if "multilingual" in entry["model"])
    vector = embed(client, "use", case["text"])[0]
    np.testing.assert_allclose(vector[:20], case["head"], atol=0.012)


@pytest.mark.parametrize("model", ENCODERS)
@pytest.mark.parametrize("texts", [["a", ""], ["", "a"], [""]])
def test_every_text_gets_a_vector_even_an_empty_one(client, model, texts):
    vectors = embed(client, model, texts)
    assert vectors.shape == (len(texts), ENCODERS[model])
    assert np.isfinite(vectors).all()


def test_base64_and_floats_are_the_same_vectors(client):
    floats = embed(client, "minilm", ["one", "two"], encoding_format="float")
    np.testing.assert_array_equal(embed(client, "minilm", ["one", "two"]), floats)


@pytest.mark.parametrize("model", ENCODERS)
def test_concurrent_callers_each_get_their_own_vectors(client, model):
    texts = [f"Sentence {'number ' * (i % 7)}{i}" for i in range(48)]
    alone = np.concatenate([embed(client, model, text) for text in texts])
    with ThreadPoolExecutor(24) as pool:
        together = np.concatenate(list(pool.map(lambda text: embed(client, model, text), texts)))
    assert (alone * together).sum(axis=1).min() > 0.9999


@pytest.mark.parametrize("model", ENCODERS)
def test_long_text_is_refused_unless_the_request_asks_to_truncate(client, model):
    text = "word " * 5000
    with pytest.raises(openai.BadRequestError, match="truncate"):
        embed(client, model, text)
    assert len(embed(client, model, text, extra_body={"truncate": True})) == 1


def test_similarity_is_the_cosine_of_the_embeddings_in_input_order(cluster, client):
    query, *candidates = texts = ["A cat sleeps.", "Stocks fell.", "A kitten naps."]
    vectors = embed(client, "minilm", texts)
    answer = cluster.post("/v1/similarity", model="minilm", query=query, candidates=candidates)
    np.testing.assert_allclose(answer["scores"], vectors[1:] @ vectors[0], atol=2e-3)
