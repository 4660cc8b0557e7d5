"""Each weight and setting of a checkpoint is used, known to be unneeded, or reported."""

import json
from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from transformers import T5Config

from modelyard.checkpoints.t5.config import read_config
from modelyard.checkpoints.t5.tokenizer import choose_tokenizer
from modelyard.checkpoints.t5.weights import read_model
from modelyard.core.contracts import LoadOptions
from modelyard.core.generation import GenerationRequest as Request
from modelyard.runtimes.transformer.t5 import load, open_checkpoint
from tests.fixtures.checkpoints import add_tensors, update_json
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.completions import complete
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.t5 import t5x_arrays, write_t5x, write_tiny_t5

EXPECTED = json.loads((REPOSITORY / "tests/expected/t5.json").read_text())
BIAS = "decoder.block.{}.layer.{}.relative_attention_bias.weight"


def warnings_of(path):
    config, tensors = open_checkpoint(path)
    warnings = []
    read_model(tensors, config, warnings.append)
    return warnings


def test_an_unused_tensor_is_reported_unless_it_is_known_to_be_unneeded(tmp_path):
    add_tensors(write_tiny_t5(tmp_path), {BIAS.format(0, "1.EncDecAttention"): (32, 3)})
    assert warnings_of(tmp_path) == []
    add_tensors(tmp_path, {(name := BIAS.format(1, "0.SelfAttention")): (32, 3)})
    [warning] = warnings_of(tmp_path)
    assert f"not used: {name}." in warning


def test_an_unused_t5x_array_is_reported(tiny_folder, tmp_path):
    arrays = t5x_arrays(load_file(tiny_folder / "model.safetensors"))
    arrays["encoder/prompt/prompt"] = np.ones((4, 16), np.float32)
    [warning] = warnings_of(write_t5x(tmp_path / "run", arrays))
    assert "not used: target/encoder/prompt/prompt." in warning


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_each_stack_uses_its_own_embedding_and_the_named_end_tokens(tmp_path, precision):
    """Each table is the stored model's only in the rows that its own stack reads."""
    case, file = EXPECTED["tiny"][-1], write_tiny_t5(tmp_path) / "model.safetensors"
    tensors = load_file(file)
    rows = np.arange(len(shared := tensors["shared.weight"]))[:, None]
    for stack, read in [("encoder", case["prompt_ids"]), ("decoder", [0, *case["ids"]])]:
        tensors[f"{stack}.embed_tokens.weight"] = np.where(np.isin(rows, read), shared, -shared)
    save_file(tensors | {"shared.weight": -shared}, file)
    end = case["ids"][3]
    update_json(tmp_path / "generation_config.json", eos_token_id=[1, end])

    options = LoadOptions(4, precision, vocabulary=tmp_path / "spiece.model", warn=pytest.fail)
    with compiling_on_demand(), closing(load(tmp_path, options)) as runtime:
        [result] = complete(runtime, Request(case["prompt"], temperature=0, logprobs=0))
    assert list(result.token_ids) == case["ids"][: case["ids"].index(end) + 1]
    logprobs = [entry.logprob for entry in result.logprobs]
    assert logprobs == pytest.approx(case["logprobs"][: len(logprobs)], abs=0.05)


def test_the_activation_is_the_one_that_transformers_uses(tmp_path):
    update_json(write_tiny_t5(tmp_path) / "config.json", dense_act_fn="silu")
    assert read_config(tmp_path).activation == T5Config.from_pretrained(tmp_path).dense_act_fn


def test_added_tokens_that_a_named_vocabulary_lacks_are_reported(tmp_path):
    update_json(write_tiny_t5(tmp_path) / "added_tokens.json", **{"<sep>": 56, "<extra_id_0>": 57})
    warnings = []
    choose_tokenizer(tmp_path, tmp_path / "spiece.model", read_config(tmp_path), warnings.append)
    [warning] = warnings
    assert "adds: <sep>." in warning
