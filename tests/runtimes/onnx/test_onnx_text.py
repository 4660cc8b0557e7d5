"""Exports that take text, against the stored answers of sentence-transformers and transformers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from modelyard.config.schema import parse_model
from modelyard.core.calls import ClassifyCall, EmbedCall, RerankCall, TagCall
from modelyard.core.errors import InvalidRequest
from modelyard.core.tensors import string_tensor
from modelyard.hosting.tensor_model import TensorModel
from modelyard.sources.fetch import fetch
from tests.fixtures import tiny_heads
from tests.fixtures.checkpoints import update_json
from tests.fixtures.head_answers import EXPECTED as HEADS
from tests.fixtures.head_answers import assert_entities
from tests.fixtures.onnx_bert import export_bert
from tests.fixtures.tiny_bert import CASES, POSITIONS, TEXTS, write_tiny_bert

EXPECTED = json.loads((Path(__file__).parents[2] / "expected" / "bert.json").read_text())


def answer(runtime, call):
    model = TensorModel("m", 1, parse_model({"type": "onnx", "source": "m"}), runtime)
    plan = model.plan(call)
    return plan.finish(*plan.runner.run([plan.work]))


def embed(runtime, texts):
    inputs, _ = runtime.text.encode(texts, True)
    return runtime.predict(runtime.text.signature, inputs)["embeddings"]


def test_minilm_from_the_hub_equals_sentence_transformers(load, warnings):
    """The export's repository does not say that it is normalised, or reads 256 tokens."""
    folder = fetch("hf://Xenova/all-MiniLM-L6-v2")
    assert [file.name for file in folder.rglob("*.onnx")] == ["model.onnx"]
    runtime, expected = load(folder), EXPECTED["minilm"]
    np.testing.assert_allclose(embed(runtime, expected["texts"]), expected["vectors"], atol=2e-6)
    assert warnings == []


@pytest.mark.parametrize("case", ["plain", "every_pooling", "dense", "lower_case", "prompt"])
def test_the_modules_beside_an_export_are_followed(load, warnings, tmp_path, case):
    runtime = load(export_bert(write_tiny_bert(tmp_path, **CASES[case])) / "onnx/model.onnx")
    np.testing.assert_allclose(embed(runtime, TEXTS), EXPECTED["tiny"][case], atol=2e-5)
    strings = runtime.predict("text", {"text": string_tensor(TEXTS[:3])})["embeddings"]
    np.testing.assert_allclose(strings, EXPECTED["tiny"][case][:3], atol=2e-5)
    assert ["how its token vectors are pooled" in one for one in warnings] == [True] * (
        case == "plain"
    )


@pytest.mark.parametrize("axes", [(1, "n"), (2, POSITIONS), ("n", POSITIONS)])
def test_fixed_axes_are_filled(load, tmp_path, axes):
    runtime = load(export_bert(write_tiny_bert(tmp_path), *axes))
    np.testing.assert_allclose(embed(runtime, TEXTS), EXPECTED["tiny"]["plain"], atol=2e-5)


def test_a_graph_that_pools_is_not_pooled_again(load, warnings, tmp_path):
    first = "at = Constant <value_int = 0> ()\nsentence_embedding = Gather <axis = 1> (states, at)"
    runtime = load(export_bert(write_tiny_bert(tmp_path), ending=first))
    expected = np.array(EXPECTED["tiny"]["every_pooling"])[:, :16]
    np.testing.assert_allclose(embed(runtime, TEXTS), expected, atol=2e-5)
    assert warnings == []


def test_a_dynamically_quantised_export_gives_a_text_one_answer(load, warnings, tmp_path):
    rounded = (
        "q, s, z = DynamicQuantizeLinear (states)\nlast_hidden_state = DequantizeLinear (q, s, z)"
    )
    runtime = load(export_bert(write_tiny_bert(tmp_path, pooling={}), ending=rounded))
    alone = np.concatenate([embed(runtime, [text]) for text in TEXTS])
    np.testing.assert_array_equal(embed(runtime, TEXTS), alone)
    assert "one at a time" in warnings[0]


def with_head(tmp_path, kind, **options):
    return export_bert(tiny_heads.write_tiny_head(tmp_path, "bert", kind), **options)


@pytest.mark.parametrize("head", ["single", "multi", "number"])
def test_a_classifier_classifies_and_does_not_embed(load, tmp_path, head):
    runtime = load(with_head(tmp_path, head))
    found = answer(runtime, ClassifyCall(tuple(tiny_heads.TEXTS), True, top_k=3))
    expected = HEADS["bert"][head]
    labels = [[found.labels[index] for index in row] for row in found.indices.unpack().tolist()]
    assert labels == [[label for label, _ in row] for row in expected]
    scores = [[score for _, score in row] for row in expected]
    np.testing.assert_allclose(found.scores.unpack(), scores, atol=2e-5)
    with pytest.raises(InvalidRequest, match="does not embed"):
        answer(runtime, EmbedCall(("a",), False))


def test_a_cross_encoder_reranks(load, tmp_path):
    runtime = load(with_head(tmp_path, "pair"))
    for query, expected in zip(tiny_heads.QUERIES, HEADS["bert"]["pair"], strict=True):
        found = answer(runtime, RerankCall(tuple(tiny_heads.DOCUMENTS), True, query))
        np.testing.assert_allclose(found.scores.unpack(), expected, atol=2e-5)
    with pytest.raises(InvalidRequest, match="does not embed"):
        answer(runtime, EmbedCall(("a",), False))


def test_a_tagger_finds_entities(load, tmp_path):
    found = answer(load(with_head(tmp_path, "tags")), TagCall(tuple(tiny_heads.TEXTS), True))
    assert_entities(found, HEADS["bert"]["tags"], tiny_heads.TEXTS)


@pytest.mark.parametrize(
    ("head", "keeps_head", "architecture", "cause"),
    [
        ("pair", False, "BertForSequenceClassification", "that gives ['last_hidden_state']"),
        ("tags", True, "BertForMaskedLM", "what its output ['logits'] is"),
        ("single", True, "BertModel", "what its output ['logits'] is"),
        ("single", True, "BertForMultipleChoice", "it is a 'BertForMultipleChoice'"),
        ("tags", True, "BertForSequenceClassification", "logits has 3 axes"),
    ],
)
def test_an_output_of_unknown_meaning_is_never_an_embedding(
    load, warnings, tmp_path, head, keeps_head, architecture, cause
):
    folder = with_head(tmp_path, head, head=keeps_head)
    update_json(folder / "config.json", architectures=[architecture])
    runtime = load(folder)
    assert (runtime.text, list(runtime.signatures)) == (None, ["serving_default"])
    assert cause in warnings[0]


@pytest.mark.parametrize("value", ["0", float("inf")])
def test_a_setting_that_is_no_whole_number_is_named(load, warnings, tmp_path, value):
    update_json(export_bert(write_tiny_bert(tmp_path)) / "config.json", pad_token_id=value)
    assert load(tmp_path).text is None
    assert f"config.json has pad_token_id {value!r}" in warnings[0]


def test_no_other_framework_is_imported():
    program = (
        "import sys, modelyard.runtimes.onnx.runtime\n"
        "assert not {'jax', 'numba', 'tensorflow', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
