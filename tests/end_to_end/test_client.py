"""Each test runs over HTTP and over the handle, blocking and async."""

import asyncio
import contextlib
import inspect
import re
import subprocess
import sys

import numpy as np
import pytest

import modelyard
from modelyard.client import AsyncClient, Client, Entity
from tests.fixtures.cluster import wait_until
from tests.fixtures.head_answers import EXPECTED, assert_entities
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.tiny_heads import DOCUMENTS, QUERIES, TEXTS

GREEDY = {"max_tokens": 6, "temperature": 0}


class Blocking:
    """An `AsyncClient` that can be called like a `Client`."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return self._each(result) if inspect.isasyncgen(result) else self._run(result)

        return call

    def _run(self, awaitable):
        return self._runner.get_loop().run_until_complete(awaitable)

    def _each(self, pieces):
        try:
            while piece := self._run(anext(pieces, None)):
                yield piece
        finally:
            self._run(pieces.aclose())


@pytest.fixture(scope="module", params=["http", "handle", "async http", "async handle"])
def connect(request, cluster, handle):
    target, made = cluster.url if "http" in request.param else handle, []

    def connect(**options):
        is_async = "async" in request.param
        client = (AsyncClient if is_async else Client)(target, **options)
        made.append(Blocking(client, runner) if is_async else client)
        return made[-1]

    with asyncio.Runner() as runner:
        yield connect
        for client in made:
            client.close()


@pytest.fixture(scope="module")
def yard(connect):
    return connect()


def test_embeddings_are_those_that_openais_client_gets(yard, client):
    texts = ["a sentence", "another"]
    expected = [row.embedding for row in client.embeddings.create(model="minilm", input=texts).data]
    vectors = yard.embed("minilm", np.array(texts))
    assert (vectors.dtype, vectors.flags.writeable) == (np.float32, True)
    np.testing.assert_allclose(vectors, expected, atol=2e-3)
    cosine = pytest.approx(np.dot(*expected), abs=2e-3)
    assert yard.similarity("minilm", texts[0], texts[1:]) == [cosine]


def test_classify_score_and_pipeline(yard):
    (results,) = yard.classify("intent", ["I forgot my passcode"], top_k=2)
    assert (len(results), results[0].label) == (2, "passcode_forgotten")
    assert results[0].score > 0.5
    likely, unlikely = yard.score("gpt2", ["Once upon a"] * 2, [" time", " fork"])
    assert 0 > likely > unlikely
    outputs = yard.pipeline("support", {"question": "I lost my card"})
    assert outputs["intent"] == "lost_or_stolen_card"


@pytest.mark.parametrize("inputs", [np.array([2.0, 4.0]), {"x": [2, 4]}, np.array([2, 4], ">f4")])
def test_predict_casts_what_loses_nothing(yard, inputs):
    outputs = yard.predict("half", inputs, version=1)
    np.testing.assert_array_equal(outputs["y"], np.array([3, 4], np.float32), strict=True)
    assert outputs["y"].flags.writeable


@pytest.mark.parametrize(
    ("signature", "tensor"),
    [
        ("string", np.array([[b"\xff\x00", b""], ["é".encode(), b"a"]], object)),
        ("float64", np.array([[np.nan, 1e-320], [-np.inf, 1 / 3]]).T),
        ("uint8", np.array(255, np.uint8)),
    ],
)
def test_a_tensor_comes_back_as_it_went(yard, signature, tensor):
    outputs = yard.predict("graphs", tensor, signature, version="identity")
    np.testing.assert_array_equal(outputs["y"], tensor, strict=True)


def test_a_stream_is_the_completion_in_pieces(yard):
    whole = yard.generate("gpt2", "Once upon a", logprobs=1, **GREEDY)
    assert (whole.text[:5], whole.finish_reason) == (" time", "length")
    assert "".join(entry.token for entry in whole.logprobs) == whole.text
    assert [entry.text_offset for entry in whole.logprobs[:2]] == [0, 5]
    assert list(whole.logprobs[0].top) == [" time"]
    pieces = list(yard.stream("gpt2", "Once upon a", **GREEDY))
    assert "".join(piece.text for piece in pieces) == whole.text
    assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + ["length"]


def test_several_prompts_or_choices_give_a_list(yard):
    assert [one.index for one in yard.generate("gpt2", ["A"], max_tokens=1)] == [0]
    assert [one.index for one in yard.generate("gpt2", [32], n=2, max_tokens=1)] == [0, 1]


def test_a_line_separator_within_a_stream_is_text(yard):
    pieces = yard.stream("gpt2", "a\u2028b\x85\n\nc", echo=True, max_tokens=1)
    assert "".join(piece.text for piece in pieces).startswith("a\u2028b\x85\n\nc")


def test_closing_a_stream_cancels_the_rest(yard, cluster):
    def written():
        return cluster.metric("tokens_total", model="gpt2", kind="completion")

    before = written()
    pieces = yard.stream("gpt2", "A", max_tokens=1000, ignore_eos=True)
    next(pieces)
    assert cluster.metric("open_requests", model="gpt2") == 1
    pieces.close()
    wait_until(lambda: cluster.metric("open_requests", model="gpt2") == 0, 60)
    assert wait_until(lambda: written() - before, 60) < 1000


def test_the_clients_timeout_ends_the_request(connect, cluster):
    with pytest.raises(modelyard.DeadlineExceeded, match="client's timeout"):
        connect(timeout=0.2).generate("gpt2", "A", max_tokens=1000, ignore_eos=True)
    wait_until(lambda: cluster.metric("open_requests", model="gpt2") == 0, 60)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda yard: yard.embed("nobody", ["a"]), "NotFound", "minilm"),
        (lambda yard: list(yard.stream("nobody", "a")), "NotFound", "gpt2"),
        (lambda yard: yard.predict("half", [1], version=99), "NotFound", "no version 99"),
        (lambda yard: yard.predict("half", [1], version=".."), "InvalidRequest", "no label '..'"),
        (lambda yard: yard.pipeline("a?b#c", {}), "NotFound", "'a?b#c'"),
        (lambda yard: yard.predict("half", ["a"]), "InvalidRequest", "expected type: float32"),
        (lambda yard: yard.generate("gpt2", "a", stream=True), "InvalidRequest", "stream"),
        (lambda yard: yard.embed("minilm", ["\ud800"]), "InvalidRequest", "surrogate"),
        (lambda yard: yard.embed("minilm", [{1}]), "InvalidRequest", "got {1}"),
        (lambda yard: yard.classify("intent", ["a"] * 100_001), "TooLarge", "limits.max_rows"),
    ],
)
def test_a_failure_is_the_same_error_either_way(yard, call, kind, message):
    with pytest.raises(modelyard.ModelyardError, match=re.escape(message)) as raised:
        call(yard)
    assert type(raised.value) is getattr(modelyard, kind)
    assert "Traceback" not in str(raised.value)


def test_the_manuals_examples_run_over_http(cluster):
    page = (REPOSITORY / "docs" / "python.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    program = "\n".join(block for block in blocks if "ray." not in block)
    program = program.replace("http://localhost:8000", cluster.url)
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "card_arrival" in output
    assert output.count(" time") >= 2


def by_the_version_that_can(method, *arguments, **options):
    """`heads` sends half of its requests to a cross-encoder, and half to a tagger."""
    for _ in range(50):
        with contextlib.suppress(modelyard.InvalidRequest):
            return method("heads", *arguments, **options)
    return method("heads", *arguments, **options)


def test_rerank_gives_the_best_documents_first(yard):
    ranking = by_the_version_that_can(yard.rerank, QUERIES[0], DOCUMENTS, 3, truncate=True)
    best = sorted(enumerate(EXPECTED["bert"]["pair"][0]), key=lambda one: -one[1])[:3]
    expected = [(index, pytest.approx(score, abs=2e-5)) for index, score in best]
    assert [(one.index, one.relevance_score) for one in ranking] == expected


def test_tag_gives_each_texts_entities(yard):
    found = by_the_version_that_can(yard.tag, TEXTS, truncate=True)
    assert_entities(found, EXPECTED["bert"]["tags"], TEXTS)
    assert {type(entity) for row in found for entity in row} == {Entity}


def test_embed_takes_dimensions_and_the_name_of_a_prompt(yard):
    start = yard.embed("minilm", ["a sentence"])[:, :32]
    shortened = yard.embed("minilm", ["a sentence"], dimensions=32)
    np.testing.assert_allclose(shortened, start / np.linalg.norm(start), atol=1e-5)
    with pytest.raises(modelyard.InvalidRequest, match="has no prompt 'legal'"):
        yard.embed("minilm", ["a sentence"], prompt_name="legal")
