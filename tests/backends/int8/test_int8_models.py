"""The models in int8, against the stored answers of transformers and sentence-transformers."""

import json
import logging
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from modelyard.backends.int8 import calibration
from modelyard.backends.xla import device
from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import LoadError
from modelyard.core.generation import GenerationRequest as Request
from modelyard.generation.runtime import Pair
from modelyard.runtimes.registry import RUNTIMES
from modelyard.sources.fetch import fetch
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.completions import check_resumes_at_every_cut, complete
from tests.fixtures.gpt2 import published_gpt2, write_fine_tuned_gpt2, write_tiny_gpt2
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.t5 import published_t5
from tests.fixtures.tiny_bert import CASES, TEXTS, write_tiny_bert

GPT2, T5, BERT = (
    json.loads((REPOSITORY / f"tests/expected/{name}.json").read_text())
    for name in ("gpt2", "t5", "bert")
)
INT8 = LoadOptions(max_batch_size=4, precision="int8")


@pytest.fixture(scope="module", params=["int8", "auto"])
def gpt2(request):
    options = replace(INT8, precision=request.param)
    with closing(RUNTIMES["gpt2"].load(published_gpt2(), options)) as runtime:
        yield runtime


@pytest.fixture(scope="module", params=["t5-small", "flan-t5-small"])
def t5(request):
    with closing(RUNTIMES["t5"].load(published_t5(request.param), INT8)) as runtime:
        yield runtime, T5[request.param]


def perplexity_ratio(runtime, cases):
    """On each prompt and its continuation, against transformers'."""
    texts = [(*case["prompt_ids"], *case["ids"]) for case in cases]
    results = complete(runtime, *(Request(t, max_tokens=0, echo=True, logprobs=0) for t in texts))
    ours = [entry.logprob for result in results for entry in result.logprobs[1:]]
    theirs = [logprob for case in cases for logprob in case["logprobs"]]
    assert np.corrcoef(ours, theirs)[0, 1] > 0.995
    return np.exp(np.mean(theirs) - np.mean(ours))


def embed(runtime, texts):
    inputs, _ = runtime.text.encode(texts, True)
    return runtime.predict(runtime.text.signature, inputs)[runtime.text.output]


def least_cosine(ours, theirs):
    norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return (np.vecdot(ours, np.array(theirs)) / norms).min()


def test_gpt2_keeps_its_perplexity(gpt2):
    assert perplexity_ratio(gpt2, GPT2["published"]) == pytest.approx(1, abs=0.02)


def test_a_fine_tuned_gpt2_keeps_its_perplexity(tmp_path):
    with closing(RUNTIMES["gpt2"].load(write_fine_tuned_gpt2(tmp_path), INT8)) as runtime:
        assert perplexity_ratio(runtime, GPT2["fine_tuned"]) == pytest.approx(1, abs=0.02)


def test_a_seeded_request_does_not_depend_on_its_neighbours_or_its_slot(gpt2):
    requests = [Request(case["prompt"], seed=3, max_tokens=12) for case in GPT2["published"]]
    alone = [complete(gpt2, request)[0] for request in requests]
    assert complete(gpt2, *requests[::-1]) == alone[::-1]


def test_cached_decoding_equals_recomputing(gpt2):
    check_resumes_at_every_cut(gpt2, Request("Once upon a time", seed=1, max_tokens=6, logprobs=1))


def test_t5_keeps_its_perplexity(t5):
    runtime, cases = t5
    pairs = runtime.prepare_pairs(*([case[key] for case in cases] for key in ("prompt", "target")))
    scores, exact = runtime.score(pairs), [case["score"] for case in cases]
    tokens = sum(len(pair.tokens) - pair.target_start for pair in pairs)
    assert np.exp((sum(exact) - sum(scores)) / tokens) == pytest.approx(1, abs=0.02)


def test_t5_alone_equals_batched_and_a_beam_keeps_its_own_history(t5):
    runtime, cases = t5
    requests = [Request(c["prompt"], max_tokens=8, temperature=0, logprobs=0) for c in cases]
    assert complete(runtime, *requests) == [complete(runtime, r)[0] for r in requests]

    [best] = complete(runtime, replace(requests[0], max_tokens=40, num_beams=3))
    [score] = runtime.score([Pair((0, *best.token_ids), 1, tuple(cases[0]["prompt_ids"]))])
    assert sum(entry.logprob for entry in best.logprobs) == pytest.approx(score, abs=1e-3)


def test_minilm_keeps_its_vectors_and_alone_equals_batched():
    minilm = BERT["minilm"]
    runtime = RUNTIMES["bert"].load(fetch(f"hf://{minilm['name']}"), INT8)
    alone = [embed(runtime, [text])[0] for text in minilm["texts"]]
    for copies in (3, 60):  # The second is enough for each core to take texts of its own.
        vectors = embed(runtime, minilm["texts"] * copies)
        assert least_cosine(vectors, minilm["vectors"] * copies) >= 0.999
        np.testing.assert_array_equal(vectors, alone * copies)


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_encoder_keeps_its_vectors(tmp_path, case):
    runtime = RUNTIMES["bert"].load(write_tiny_bert(tmp_path, **CASES[case]), INT8)
    assert least_cosine(embed(runtime, TEXTS), BERT["tiny"][case]) >= 0.999


@pytest.mark.parametrize(("limit", "chosen"), [(1, "int8"), (0, "float32")])
def test_auto_takes_int8_only_within_the_limit(tmp_path, monkeypatch, caplog, limit, chosen):
    monkeypatch.setattr(device, "has_int8", lambda: True)
    quality = calibration.LOGITS._replace(limit=limit)
    monkeypatch.setattr(calibration, "LOGITS", quality)
    with (
        caplog.at_level(logging.INFO, "modelyard"),
        compiling_on_demand(),
        closing(RUNTIMES["gpt2"].load(write_tiny_gpt2(tmp_path), LoadOptions(4))) as runtime,
    ):
        is_exact = perplexity_ratio(runtime, GPT2["tiny"][:2]) == pytest.approx(1, abs=1e-5)
    assert is_exact == (chosen == "float32")
    assert f"Using {chosen}" in caplog.text


def test_int8_in_partitions_is_refused(monkeypatch):
    two = device.jax.devices("cpu")[:1] * 2
    monkeypatch.setattr(device.jax, "devices", lambda *_: two)
    with pytest.raises(LoadError, match="int8 runs on a CPU, in one partition"):
        device.place(replace(INT8, partitions=2))
