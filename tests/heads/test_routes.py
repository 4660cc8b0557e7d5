import cohere
import httpx
import numpy as np
import openai
import pytest

from modelyard.protocols.wire import large_answers
from tests.fixtures.head_answers import EXPECTED, assert_entities, assert_labels
from tests.fixtures.tiny_heads import DOCUMENTS, QUERIES, TEXTS

QUERY, SHORT = QUERIES[0], DOCUMENTS[:5]
SCORES = EXPECTED["bert"]["pair"][0]


def ranking(count):
    """Of the first `count` documents."""
    best = sorted(range(count), key=lambda index: -SCORES[index])
    return [(index, pytest.approx(SCORES[index], abs=2e-5)) for index in best]


def ranked(answer):
    return [(one.index, one.relevance_score) for one in answer.results]


@pytest.fixture
def cohere_options(url):
    with httpx.Client(trust_env=False) as http:
        yield {"api_key": "unused", "base_url": url, "httpx_client": http}


def test_coheres_v1_client_reranks_texts_and_objects(cohere_options):
    client = cohere.Client(**cohere_options)
    answer = client.rerank(model="pair", query=QUERY, documents=SHORT, top_n=2)
    assert ranked(answer) == ranking(5)[:2]
    assert answer.results[0].document is None

    objects = [{"body": text, "id": str(index)} for index, text in enumerate(DOCUMENTS)]
    options = {"rank_fields": ["body"], "return_documents": True, "max_chunks_per_doc": 1}
    answer = client.rerank(model="pair", query=QUERY, documents=objects, **options)
    assert ranked(answer) == ranking(len(DOCUMENTS))
    for one in answer.results:
        assert (one.document.text, one.document.id) == (DOCUMENTS[one.index], str(one.index))


def test_coheres_v2_client_reranks_truncates_and_reads_errors(cohere_options):
    def rerank(documents, **options):
        return client.rerank(model="pair", query=QUERY, documents=documents, **options)

    client = cohere.ClientV2(**cohere_options)
    assert ranked(rerank(SHORT, top_n=100)) == ranking(5)
    assert ranked(rerank(DOCUMENTS, max_tokens_per_doc=4096)) == ranking(len(DOCUMENTS))
    assert ranked(rerank(["a b c"], max_tokens_per_doc=1)) == [(0, pytest.approx(SCORES[1], 1e-4))]
    with pytest.raises(cohere.BadRequestError) as refusal:
        rerank(DOCUMENTS)
    assert "document 5 have" in refusal.value.body["message"]


def test_jinas_form_gets_its_documents_and_usage(post):
    documents = [{"text": "a"}, "Hello World"]
    answer = post(
        "/v1/rerank", model="pair", query=QUERY, documents=documents, return_documents=True
    )
    found = {one["document"]["text"]: one["relevance_score"] for one in answer["results"]}
    assert found == pytest.approx({"a": SCORES[1], "Hello World": SCORES[2]}, abs=2e-5)
    # A token for each letter, and three special ones for each pair.
    assert (answer["model"], answer["usage"]) == ("pair", {"total_tokens": 2 * (7 + 3) + 1 + 10})


def test_several_rank_fields_are_read_as_lines(post):
    request = {"model": "pair", "query": QUERY, "rank_fields": ["b", "a"]}
    answer = post("/v1/rerank", **request, documents=[{"a": "x", "b": "y"}, "b: y\na: x"])
    first, second = (one["relevance_score"] for one in answer["results"])
    assert first == pytest.approx(second, abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"documents": []}, "documents: should be"),
        ({"documents": "one"}, "documents: should be a list"),
        ({"documents": ["a", 3]}, "documents.1: should be a string"),
        ({"documents": [{"image": "x"}]}, "documents.0: its field 'text'"),
        ({"top_n": 0}, "top_n"),
        ({"model": "prompts"}, "takes a cross-encoder"),
    ],
)
def test_a_bad_rerank_request_is_refused_by_name(post, change, message):
    request = {"model": "pair", "query": "a", "documents": ["b"], **change}
    assert message in post("/v1/rerank", 400, **request)["error"]


def test_similarity_gives_a_cross_encoders_scores_in_input_order(post):
    answer = post("/v1/similarity", model="pair", query=QUERY, candidates=DOCUMENTS, truncate=True)
    assert answer["scores"] == pytest.approx(SCORES, abs=2e-5)


@pytest.mark.parametrize("piece", [1, large_answers.PIECE_NUMBERS], ids=["in pieces", "whole"])
def test_labels_and_entities_are_the_references(post, monkeypatch, piece):
    def results(path, model, *keys):
        rows = post(path, model=model, input=TEXTS, truncate=True)["results"]
        return [[[one[key] for key in keys] for one in row] for row in rows]

    monkeypatch.setattr(large_answers, "PIECE_NUMBERS", piece)
    for head in ("single", "multi", "number"):
        assert_labels(results("/v1/classify", head, "label", "score"), EXPECTED["bert"][head])
    entities = results("/v1/tag", "tags", "label", "score", "start", "end", "text")
    assert_entities(entities, EXPECTED["bert"]["tags"], TEXTS)


def test_a_tagger_refuses_a_long_text_and_other_tasks(post):
    assert "text 5 has" in post("/v1/tag", 400, model="tags", input=TEXTS)["error"]
    assert "It can tag and embed" in post("/v1/classify", 400, model="tags", input="a")["error"]


@pytest.mark.parametrize("name", EXPECTED["prompts"])
def test_a_named_prompt_takes_the_place_of_the_default(post, name):
    data = post("/v1/embeddings", model="prompts", input=TEXTS[:3], prompt_name=name)["data"]
    np.testing.assert_allclose(
        [one["embedding"] for one in data], EXPECTED["prompts"][name], atol=1e-5
    )


def test_fewer_dimensions_keep_a_unit_vector_one_and_only_cut_any_other(url):
    def embed(model, **options):
        data = client.embeddings.create(model=model, input=TEXTS[:3], **options).data
        return np.array([one.embedding for one in data])

    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client:
        shortened = embed("prompts", dimensions=3)
        np.testing.assert_allclose(shortened, EXPECTED["three dimensions"], atol=1e-5)
        np.testing.assert_array_equal(embed("single", dimensions=3), embed("single")[:, :3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dimensions": 6}, "gives only 5, got 6"),
        ({"dimensions": 0}, "dimensions: should be an integer above 0"),
        ({"prompt_name": "legal"}, "Its prompts are: query, passage, bare"),
    ],
)
def test_a_size_or_a_prompt_that_the_model_lacks_is_refused(post, options, message):
    answer = post("/v1/embeddings", 400, model="prompts", input="a", **options)
    assert message in answer["error"]["message"]


def test_a_pipeline_tags_the_text_of_the_best_document(post):
    outputs = post("/v1/pipelines/search", query=QUERY, documents=SHORT)
    (best, score), (second, _), *_ = ranking(5)
    found = outputs["ranking"]
    assert (found["best"], found["best_index"], found["best_score"]) == (SHORT[best], best, score)
    assert (
        found["texts"] == [one["text"] for one in found["results"]] == [SHORT[best], SHORT[second]]
    )
    names = [list(one.values()) for one in outputs["names"]]
    assert_entities([names], [EXPECTED["bert"]["tags"][best]], [SHORT[best]])
    options = {"prompt_name": "passage", "dimensions": 2}
    (alone,) = post("/v1/embeddings", model="prompts", input=QUERY, **options)["data"]
    assert outputs["vector"] == alone["embedding"]
