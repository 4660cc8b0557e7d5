"""Each weight and setting of a folder is used, known to be unneeded, or reported."""

import numpy as np
import pytest
from tokenizers import Tokenizer

from modelyard.backends.xla.encoder import XlaEncoder
from modelyard.checkpoints.bert.config import EncoderConfig
from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InvalidRequest
from modelyard.runtimes.transformer import bert
from tests.fixtures.checkpoints import add_tensors, update_json
from tests.fixtures.tiny_bert import CASES, HIDDEN, POSITIONS, write_tiny_bert

MATRIX = (2, HIDDEN)


@pytest.fixture
def load(monkeypatch):
    """Gives the text interface and the warnings. Nothing is compiled."""
    monkeypatch.setattr(XlaEncoder, "compile", lambda *_: None)
    monkeypatch.setattr(bert, "_embed_probes", lambda *_: np.zeros((1, HIDDEN)))

    def load_folder(folder):
        warnings = []
        runtime = bert.load(folder, LoadOptions(precision="float32", warn=warnings.append))
        return runtime.text, " ".join(warnings)

    return load_folder


@pytest.mark.parametrize("case", ["plain", "dense", "prompt", "distilbert", "mpnet", "roberta"])
def test_a_sentence_encoder_has_nothing_to_report(tmp_path, load, case):
    unneeded = {"pooler.dense.weight": (HIDDEN, HIDDEN), "embeddings.position_ids": (1, POSITIONS)}
    text, warnings = load(add_tensors(write_tiny_bert(tmp_path, **CASES[case]), unneeded))
    assert (text.why_no_similarity, warnings) == (None, "")


@pytest.mark.parametrize(
    ("name", "architecture", "is_refused"),
    [
        ("classifier.weight", "BertForSequenceClassification", True),
        ("classifier.out_proj.weight", "RobertaForSequenceClassification", True),
        ("linear.weight", "HF_ColBERT", True),
        ("classifier.weight", "BertForTokenClassification", False),
        ("qa_outputs.weight", "BertForQuestionAnswering", False),
        ("cls.predictions.transform.dense.weight", "BertForMaskedLM", False),
    ],
)
def test_a_head_is_reported_and_one_that_scores_texts_refuses_similarity(
    tmp_path, load, name, architecture, is_refused
):
    add_tensors(write_tiny_bert(tmp_path), {name: MATRIX})
    update_json(tmp_path / "config.json", architectures=[architecture])
    text, warnings = load(tmp_path)
    assert f"task head ({name}) is not served" in warnings
    assert (text.task, bool(text.why_no_similarity)) == ("embed", is_refused)


@pytest.mark.parametrize("kind", ["SentenceTransformer", "CrossEncoder"])
def test_sentence_transformers_files_decide_whether_cosines_are_meant(tmp_path, load, kind):
    write_tiny_bert(tmp_path, pooling={}, top={"model_type": kind})
    text, warnings = load(add_tensors(tmp_path, {"classifier.weight": MATRIX}))
    assert "classifier.weight" in warnings
    assert bool(text.why_no_similarity) == (kind == "CrossEncoder")


def test_other_unused_weights_are_reported(tmp_path, load):
    write_tiny_bert(tmp_path, **CASES["dense"])
    update_json(tmp_path / "config.json", num_hidden_layers=1)
    update_json(tmp_path / "2_Dense/config.json", bias=False)
    update_json(tmp_path / "adapter_config.json")
    text, warnings = load(tmp_path)
    for part in ("encoder.layer.1.", "and 12 more", "2_Dense/linear.bias", "adapter_config.json"):
        assert part in warnings
    assert text.why_no_similarity is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"top": {"prompts": {"query": "q: "}}, "pooling": {"include_prompt": False}},
            "prompts cannot be used",
        ),
        ({"top": {"similarity_fn_name": "dot"}}, "similarity_fn_name is 'dot'"),
        ({"settings": {"tokenizer_args": {"strip_accents": False}}}, "sets tokenizer_args"),
    ],
)
def test_a_setting_that_is_not_followed_is_reported(tmp_path, load, options, message):
    assert message in load(write_tiny_bert(tmp_path, **{"pooling": {}, **options}))[1]


def tokens(folder, text, truncate=True):
    inputs, count = TextTokenizer(folder, EncoderConfig.read(folder), "").encode([text], truncate)
    return inputs["input_ids"][0, :count].tolist()


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"do_lower_case": True}, "Hello"),
        ({"strip_accents": True}, "café"),
        ({"tokenize_chinese_chars": False}, "東京"),
        ({"split_special_tokens": True}, "a [SEP] b"),
        ({"added_tokens_decoder": {"109": {"content": "hello"}}}, "hello"),
        ({"truncation_side": "left"}, "a " * 20_000 + "b c"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_tokenizer_settings_give_the_tokens_of_transformers(tmp_path, settings, text):
    from transformers import AutoTokenizer

    update_json(write_tiny_bert(tmp_path) / "config.json", vocab_size=110)
    without = tokens(tmp_path, text)
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, **settings}
    update_json(tmp_path / "tokenizer_config.json", **settings)
    expected = AutoTokenizer.from_pretrained(tmp_path)(text, truncation=True, max_length=POSITIONS)
    assert tokens(tmp_path, text) == expected["input_ids"] != without


def test_the_side_to_truncate_may_be_in_tokenizer_json(tmp_path):
    file = str(write_tiny_bert(tmp_path) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.enable_truncation(POSITIONS, direction="left")
    tokenizer.save(file)
    assert tokens(tmp_path, text := "a " * 60 + "b") == tokenizer.encode(text).ids


def test_a_huge_text_of_few_tokens_is_not_read_to_its_end(tmp_path):
    text = "a" + " " * 20_000_000 + "b"
    assert tokens(write_tiny_bert(tmp_path), text) == tokens(tmp_path, "a")
    with pytest.raises(InvalidRequest, match=r"20000002 characters.* at most 1048576.*truncate"):
        tokens(tmp_path, text, truncate=False)
