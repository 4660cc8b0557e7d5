"""Each weight and setting of a folder is used, known to be unneeded, or reported."""

import json
from contextlib import closing

import pytest
from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer

from modelyard.checkpoints.generation_config import report_token_rules
from modelyard.checkpoints.gpt2 import read_config
from modelyard.checkpoints.tokenizer import CheckpointTokenizer
from modelyard.core.contracts import LoadOptions
from modelyard.core.generation import GenerationRequest as Request
from modelyard.runtimes.transformer.gpt2 import load
from tests.fixtures.checkpoints import add_tensors, update_json
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.completions import complete
from tests.fixtures.gpt2 import END, write_tiny_gpt2
from tests.fixtures.isolation import REPOSITORY

EXPECTED = json.loads((REPOSITORY / "tests/expected/gpt2.json").read_text())
MARK = "<|endoftext|>"


def test_a_prompt_is_continued_and_a_head_is_reported(tmp_path):
    """The tokenizer closes every text, and the stored answers are those of the open text."""
    tensors = {"score.weight": (2, 32), "h.0.attn.bias": (1, 1, 8, 8), "h.1.attn.masked_bias": (1,)}
    add_tensors(write_tiny_gpt2(tmp_path), tensors)
    update_json(tmp_path / "tokenizer_config.json", add_eos_token=True)
    assert AutoTokenizer.from_pretrained(tmp_path).encode("a")[-1] == END
    warnings, case = [], EXPECTED["tiny"][0]
    options = LoadOptions(4, "float32", warn=warnings.append)
    with compiling_on_demand(), closing(load(tmp_path, options)) as runtime:
        [result] = complete(runtime, Request(case["prompt"], 0, EXPECTED["new_tokens"], 0))
    assert (list(result.token_ids), result.prompt_tokens) == (case["ids"], len(case["prompt_ids"]))
    [warning] = warnings
    assert "not used: score.weight." in warning


def test_only_the_closing_tokens_that_the_tokenizer_adds_are_left_off(tmp_path):
    plain = AutoTokenizer.from_pretrained(write_tiny_gpt2(tmp_path))
    saved = Tokenizer.from_str(plain.backend_tokenizer.to_str())
    template = f"{MARK} $A {MARK} {MARK}"
    saved.post_processor = processors.TemplateProcessing(template, special_tokens=[(MARK, END)])
    saved.save(str(tmp_path / "tokenizer.json"))
    tokenizer = CheckpointTokenizer(tmp_path, read_config(tmp_path))
    for text in ("", "the cat", f"the end{MARK}"):
        assert tokenizer.encode(text) == [END, *plain.encode(text)]
        assert tokenizer.encode(text, continuation=True) == plain.encode(text)


def test_a_prefix_space_goes_before_a_prompt_and_not_before_a_target(tmp_path):
    plain = AutoTokenizer.from_pretrained(write_tiny_gpt2(tmp_path))
    update_json(tmp_path / "tokenizer_config.json", add_prefix_space=True)
    tokenizer = CheckpointTokenizer(tmp_path, read_config(tmp_path))
    assert tokenizer.encode("talk") == plain.encode(" talk")
    assert tokenizer.encode("ing", continuation=True) == plain.encode("ing")


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_rules_on_tokens_are_reported_unless_they_are_off(tmp_path, file):
    warnings = []
    update_json(tmp_path / file, min_length=0, bad_words_ids=None, temperature=0.7)
    report_token_rules(tmp_path, warnings.append)
    update_json(tmp_path / file, forced_bos_token_id=0, suppress_tokens=[5])
    report_token_rules(tmp_path, warnings.append)
    [warning] = warnings
    assert warning.startswith(f"{file} sets forced_bos_token_id, suppress_tokens,")
