"""`intent` and `intent_jax` are one checkpoint, in MXNet and in JAX."""

import numpy as np

MODELS = ("intent", "intent_jax")


def test_both_engines_classify_alike(cluster):
    texts = ["My new card has not arrived yet", "Why was I charged twice for one transfer? " * 4]
    answers = (cluster.post("/v1/classify", model=name, input=texts, top_k=3) for name in MODELS)
    theirs, ours = ([label for row in answer["results"] for label in row] for answer in answers)
    assert ours[0]["label"] == "card_arrival"
    assert [label["label"] for label in ours] == [label["label"] for label in theirs]
    scores = ([label["score"] for label in labels] for labels in (ours, theirs))
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_both_engines_give_the_same_tensors_for_more_rows_than_a_batch(cluster):
    ids = np.random.default_rng(0).integers(0, 500, (11, 20)).tolist()
    theirs, ours = (cluster.post(f"/v1/models/{name}:predict", instances=ids) for name in MODELS)
    assert np.shape(ours["predictions"]) == (11, 77)
    np.testing.assert_allclose(ours["predictions"], theirs["predictions"], atol=1e-5)


def test_only_the_name_tells_their_metadata_apart(cluster):
    theirs, ours = (cluster.http.get(f"/v2/models/{name}").json() for name in MODELS)
    assert ours == theirs | {"name": "intent_jax"}
    assert ours["platform"] == "mxnet_mxnet"
