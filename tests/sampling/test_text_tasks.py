"""Shadow and capture together, on tiny checkpoints with real tokenizers."""

import shutil

import pytest
from transformers import LlamaConfig

from modelyard.backends.xla.encoder import XlaEncoder
from modelyard.checkpoints.chat_template import CheckpointChatTemplate
from modelyard.checkpoints.tokenizer import CheckpointTokenizer
from modelyard.generation.runtime import EngineRuntime
from tests.fixtures.chat import write_tiny_chat
from tests.fixtures.offline_jobs import read_records
from tests.fixtures.tiny_bert import write_tiny_bert
from tests.fixtures.tiny_heads import write_tiny_head
from tests.fixtures.toy_model import CountingModel

TEXTS = ["Zoé met Al", "two  gaps"]


@pytest.fixture
def ask(serve, source, tmp_path, monkeypatch):
    """Version 2 is a copy of 1. Gives the answer, the records and the shadow's measures."""
    monkeypatch.setattr(XlaEncoder, "compile", lambda *_: None)

    async def ask_once(path, **body):
        shutil.copytree(source / "1", source / "2")
        shadow, capture = {"version": 2, "percent": 100}, {"path": str(tmp_path)}
        served = serve("bert", precision="float32", shadow=shadow, capture=capture)
        answer = await served.post(path, model="m", **body)
        found = await served.until("shadow", agreed=1)
        await served.until("capture", written=1)
        return answer, read_records(tmp_path / "m/capture-00000001.jsonl"), found["measures"]

    return ask_once


async def test_embeddings(ask, source, monkeypatch):
    monkeypatch.setattr("modelyard.hosting.shadow.agreement.OVERLAP_ROWS", 4)
    write_tiny_bert(source / "1")
    texts = [*TEXTS, "a", "b"]
    answer, records, measures = await ask("/v1/embeddings", input=texts, dimensions=3)
    assert [one["answer"] for one in records] == [one["embedding"] for one in answer["data"]]
    assert [(one["inputs"], one["options"]) for one in records] == [
        (text, {"dimensions": 3}) for text in texts
    ]
    assert (measures["embed"]["worst_cosine"], measures["embed"]["mean_neighbour_overlap"]) == (
        1,
        1,
    )


async def test_similarity_is_judged_and_kept_by_its_scores(ask, source):
    write_tiny_bert(source / "1")
    answer, records, measures = await ask("/v1/similarity", query="who", candidates=TEXTS)
    assert [(one["inputs"], one["targets"]) for one in records] == [("who", t) for t in TEXTS]
    assert [one["answer"] for one in records] == pytest.approx(answer["scores"])
    assert measures["similarity"]["worst_rank_agreement"] == 1


@pytest.mark.parametrize(
    ("head", "task", "measure"),
    [("single", "classify", "mean_label_changed"), ("tags", "tag", "mean_entities_changed")],
)
async def test_labels_and_entities(ask, source, head, task, measure):
    write_tiny_head(source / "1", "bert", head)
    answer, records, measures = await ask(f"/v1/{task}", input=TEXTS)
    assert [(one["task"], one["inputs"]) for one in records] == [(task, text) for text in TEXTS]
    assert [one["answer"] for one in records] == answer["results"]
    assert measures[task][measure] == 0


async def test_reranking(ask, source):
    write_tiny_head(source / "1", "bert", "pair")
    answer, records, measures = await ask("/v1/rerank", query="who", documents=TEXTS)
    scores = {TEXTS[one["index"]]: one["relevance_score"] for one in answer["results"]}
    assert {one["targets"]: one["answer"] for one in records} == pytest.approx(scores)
    assert measures["rerank"]["mean_best_changed"] == 0


async def test_a_chat_keeps_its_messages_and_the_prompt_that_they_made(serve, put, tmp_path):
    write_tiny_chat(tmp_path, "{% for m in messages %}<{{ m.content }}>{% endfor %}")
    chat = CheckpointChatTemplate(tokenizer := CheckpointTokenizer(tmp_path, LlamaConfig()))
    for version in (1, 2):
        put(version, EngineRuntime(CountingModel(1), tokenizer, "cpu", chat=chat))
    served = serve("llama", shadow={"version": 2, "percent": 100}, capture={"path": str(tmp_path)})
    messages = [{"role": "user", "content": "Hi"}]
    options = {"seed": 5, "max_tokens": 3, "logit_bias": {"65": 1}}
    answer = await served.post("/v1/chat/completions", model="m", messages=messages, **options)
    await served.until("capture", written=1)
    (record,) = read_records(tmp_path / "m/capture-00000001.jsonl")
    assert (record["task"], record["inputs"], record["messages"]) == ("chat", "<Hi>", messages)
    assert record["options"] == options
    assert record["answer"]["text"] == answer["choices"][0]["message"]["content"]
    assert "chat" in (await served.until("shadow", agreed=1))["measures"]
