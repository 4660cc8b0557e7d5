"""Task heads, against what tests/expected/make_heads.py stored."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from modelyard.backends.xla import device
from modelyard.backends.xla.encoder import XlaEncoder
from modelyard.checkpoints.bert.config import EncoderConfig
from modelyard.checkpoints.bert.pairs import PairTokenizer
from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.config.schema import ModelConfig
from modelyard.core.calls import ClassifyCall, EmbedCall, RerankCall, SimilarityCall, TagCall
from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InvalidRequest
from modelyard.hosting.tensor_model import TensorModel
from modelyard.runtimes.transformer import bert, sentence_encoder
from modelyard.sources.fetch import fetch
from tests.fixtures.checkpoints import update_json
from tests.fixtures.head_answers import EXPECTED, assert_entities, assert_labels
from tests.fixtures.tiny_bert import HIDDEN
from tests.fixtures.tiny_heads import (
    DOCUMENTS,
    FAMILIES,
    HEADS,
    MAX_TOKENS,
    PAIR_VARIANTS,
    QUERIES,
    TEXTS,
    write_tiny_head,
)
from tests.fixtures.whole_steps import as_on_an_accelerator


@pytest.fixture(autouse=True)
def compile_late(monkeypatch):
    monkeypatch.setattr(XlaEncoder, "compile", lambda *_: None)


class Loaded:
    def __init__(self, folder, precision="float32"):
        self.warnings = []
        runtime = bert.load(folder, LoadOptions(precision=precision, warn=self.warnings.append))
        self.model = TensorModel("m", 1, ModelConfig(type="bert", source="here"), runtime)

    def answer(self, call):
        plan = self.model.plan(call)
        return plan.finish(*plan.runner.run([plan.work]))

    def scores(self, query, documents, truncate=True):
        return self.answer(RerankCall(tuple(documents), truncate, query)).scores.unpack().tolist()

    def check(self, head, expected, tolerance=2e-5):
        if head == "pair":
            for query, scores in zip(QUERIES, expected, strict=True):
                assert self.scores(query, DOCUMENTS) == pytest.approx(scores, abs=tolerance)
        elif head == "tags":
            assert_entities(self.answer(TagCall(tuple(TEXTS), True)), expected, TEXTS, tolerance)
        else:
            rows = self.answer(ClassifyCall(tuple(TEXTS), True, 5)).rows()
            assert_labels(rows, expected, tolerance)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_head_of_each_family_gives_the_references_answers(tmp_path, family, head):
    loaded = Loaded(write_tiny_head(tmp_path, family, head))
    loaded.check(head, EXPECTED[family][head])
    assert loaded.warnings == []
    assert loaded.answer(EmbedCall(("a",), False)).vectors.shape == (1, HIDDEN)


@pytest.mark.parametrize("head", ["single", "pair", "tags"])
def test_an_accelerators_programs_give_the_same_answers(tmp_path, head):
    with as_on_an_accelerator():
        Loaded(write_tiny_head(tmp_path, "bert", head)).check(head, EXPECTED["bert"][head])


@pytest.mark.parametrize("family", FAMILIES)
def test_int8_scores_pairs_nearly_as_the_reference_and_alone_as_in_a_batch(tmp_path, family):
    loaded = Loaded(write_tiny_head(tmp_path, family, "pair"), "int8")
    loaded.check("pair", EXPECTED[family]["pair"], 0.01)
    alone = [loaded.scores("a", [document])[0] for document in DOCUMENTS]
    assert loaded.scores("a", DOCUMENTS) == alone


@pytest.mark.parametrize("lower", ["has_int8", "has_bfloat16"])
@pytest.mark.parametrize(("limit", "is_exact"), [(0.5, False), (1e-6, True)])
def test_auto_keeps_a_lower_precision_only_if_the_logits_hold(
    tmp_path, monkeypatch, lower, limit, is_exact
):
    monkeypatch.setattr(device, "has_int8", lambda: lower == "has_int8")
    monkeypatch.setattr(device, "has_bfloat16", lambda _: lower == "has_bfloat16")
    monkeypatch.setattr(sentence_encoder, "MOST_LOGIT_ERROR", limit)
    scores = Loaded(write_tiny_head(tmp_path, "bert", "pair"), "auto").scores(QUERIES[0], DOCUMENTS)
    assert (scores == pytest.approx(EXPECTED["bert"]["pair"][0], abs=2e-6)) == is_exact


@pytest.mark.parametrize("variant", PAIR_VARIANTS)
def test_a_cross_encoders_settings_are_followed(tmp_path, variant):
    PAIR_VARIANTS[variant](write_tiny_head(tmp_path, "bert", "pair"))
    assert EXPECTED[variant] != EXPECTED["bert"]["pair"]
    Loaded(tmp_path).check("pair", EXPECTED[variant])


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_pairs_of_every_length_get_the_tokens_of_transformers(tmp_path, family):
    from transformers import AutoTokenizer

    write_tiny_head(tmp_path, family, "pair")
    ours = PairTokenizer(TextTokenizer(tmp_path, EncoderConfig.read(tmp_path), ""))
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    texts = [("abcdefg" * 7)[:size] for size in range(MAX_TOKENS + 5)]
    for query in texts:
        inputs, _ = ours.encode(query, None, texts, True)
        expected = theirs([query] * len(texts), texts, truncation=True)
        rows = zip(inputs["input_ids"].tolist(), inputs["lengths"], strict=True)
        assert [row[:length] for row, length in rows] == expected["input_ids"]
        types = expected.get("token_type_ids") or [[0] * n for n in inputs["lengths"]]
        assert inputs["first_lengths"].tolist() == [row.count(0) for row in types]


def test_a_long_pair_is_refused_unless_it_may_be_truncated(tmp_path):
    loaded = Loaded(write_tiny_head(tmp_path, "bert", "pair"))
    assert len(loaded.scores("a" * 17, ["b" * 20], truncate=False)) == 1
    with pytest.raises(InvalidRequest, match=r"document 1 have 41 tokens.* most 40.*truncate"):
        loaded.scores("a" * 17, ["b", "b" * 21], truncate=False)
    with pytest.raises(InvalidRequest, match="too many characters"):
        loaded.scores("a", ["b" + " " * 2_000_000 + "c"], truncate=False)


@pytest.mark.parametrize("first_lengths", [[4], [-1], [1, 1]])
def test_token_types_that_do_not_fit_their_rows_are_refused(tmp_path, first_lengths):
    runtime = bert.load(write_tiny_head(tmp_path, "bert", "pair"), LoadOptions(precision="float32"))
    inputs = {"input_ids": [[2] * MAX_TOKENS], "lengths": [3], "first_lengths": first_lengths}
    with pytest.raises(InvalidRequest, match="first_lengths: expected"):
        runtime.predict("rerank", {name: np.int32(value) for name, value in inputs.items()})


def test_offsets_are_the_callers_when_the_start_of_a_huge_text_is_cut(tmp_path):
    write_tiny_head(tmp_path, "bert", "tags")
    update_json(tmp_path / "tokenizer_config.json", truncation_side="left")
    end = "é ab 🙂 " * 10
    short, huge = Loaded(tmp_path).answer(TagCall((end, "x " * 50_000 + end), True))
    assert short
    assert [(e.start + 100_000, e.text) for e in short] == [(e.start, e.text) for e in huge]


def test_a_classifier_gives_no_similarities_and_no_ranking(tmp_path):
    loaded = Loaded(write_tiny_head(tmp_path, "bert", "single"))
    with pytest.raises(InvalidRequest, match="gives no similarities"):
        loaded.answer(SimilarityCall(("a", "b"), False))
    with pytest.raises(InvalidRequest, match=r"cross-encoder.*It can classify and embed"):
        loaded.scores("a", ["b"])


@pytest.mark.parametrize(
    ("config", "dropped", "message", "tasks"),
    [
        ({}, "bert.pooler.dense.weight", "pooler.dense.weight is missing", []),
        ({"id2label": {"0": "a", "1": "b"}}, None, "id2label", []),
        ({"architectures": ["MyBertForSequenceClassification"]}, None, "is not served", []),
        ({"sbert_ce_default_activation_function": "my.Own"}, None, "'my.Own'", ["classify"]),
    ],
)
def test_a_head_that_cannot_be_followed_is_reported(tmp_path, config, dropped, message, tasks):
    file = write_tiny_head(tmp_path, "bert", "pair") / "model.safetensors"
    save_file({name: t for name, t in load_file(file).items() if name != dropped}, file)
    update_json(tmp_path / "config.json", **config)
    loaded = Loaded(tmp_path)
    assert message in " ".join(loaded.warnings)
    assert loaded.model.text_tasks == [*tasks, "embed"]
    with pytest.raises(InvalidRequest, match="gives no similarities"):
        loaded.answer(SimilarityCall(("a", "b"), False))


def published(key, precision):
    return Loaded(fetch(f"hf://{EXPECTED[key]['name']}"), precision), EXPECTED[key]


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 0.1)])
def test_ms_marco_gives_the_scores_of_cross_encoder(precision, tolerance):
    loaded, expected = published("ms_marco", precision)
    scores = loaded.scores(expected["query"], expected["documents"])
    assert scores == pytest.approx(expected["scores"], abs=tolerance)
    assert loaded.warnings == []


def test_sst2_gives_the_labels_of_transformers():
    loaded, expected = published("sst2", "float32")
    rows = loaded.answer(ClassifyCall(tuple(expected["texts"]), False, 5)).rows()
    assert_labels(rows, expected["labels"], 1e-4)


def test_ner_gives_the_entities_of_transformers():
    loaded, expected = published("ner", "float32")
    found = loaded.answer(TagCall(tuple(expected["texts"]), False))
    assert_entities(found, expected["entities"], expected["texts"], 1e-4)
    assert "New York" in [entity.text for entity in found[2]]
