"""Llama on every backend, against the stored answers of transformers."""

import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from tokenizers import Tokenizer, normalizers

from modelyard.checkpoints.llama import read_config
from modelyard.checkpoints.tokenizer import CheckpointTokenizer
from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import LoadError
from modelyard.core.generation import GenerationRequest as Request
from modelyard.runtimes.transformer.llama import load
from tests.fixtures.completions import complete
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.llama import published_llama, write_tiny_llama
from tests.fixtures.whole_steps import as_on_an_accelerator

EXPECTED = json.loads((REPOSITORY / "tests/expected/llama.json").read_text())
FLOAT32 = LoadOptions(max_batch_size=3, precision="float32")


@pytest.fixture(
    scope="module",
    params=["tiny", pytest.param("tiny in whole steps", marks=pytest.mark.long), "published"],
)
def checkpoint(request, tmp_path_factory):
    name = request.param.split()[0]
    tiny = write_tiny_llama(tmp_path_factory.mktemp("llama"))
    with as_on_an_accelerator("whole" in request.param):
        runtime = load(tiny if name == "tiny" else published_llama(), FLOAT32)
    with closing(runtime):
        yield runtime, EXPECTED[name]


def greedy(case, **settings):
    return Request(case["prompt"], max_tokens=EXPECTED["new_tokens"], temperature=0, **settings)


def test_greedy_text_and_logprobs_equal_transformers(checkpoint):
    runtime, cases = checkpoint
    results = complete(runtime, *(greedy(case, echo=True, logprobs=0) for case in cases))
    for result, case in zip(results, cases, strict=True):
        assert (list(result.token_ids), result.text) == (case["ids"], case["prompt"] + case["text"])
        logprobs = [entry.logprob for entry in result.logprobs]
        assert logprobs == pytest.approx([None, *case["logprobs"]], abs=1e-3)


def test_a_cached_prefix_penalties_and_beams_equal_transformers(checkpoint):
    runtime, (*_, case) = checkpoint
    plain, penalised, beams = (
        complete(runtime, greedy(case, **settings))[0]
        for settings in ({}, {"repetition_penalty": 1.5}, {"num_beams": 3})
    )
    assert list(plain.token_ids) == case["ids"]
    assert list(penalised.token_ids) == case["penalised_ids"]
    assert list(beams.token_ids) == case["beam_ids"]
    assert beams.cached_tokens == (len(case["prompt_ids"]) - 1) // 32 * 32 > 0


def test_beams_echo_only_as_many_rivals_as_were_asked_for(checkpoint):
    runtime, _ = checkpoint
    request = Request("One two three", max_tokens=1, temperature=0, echo=True, logprobs=1)
    plain, beams = complete(runtime, request, replace(request, num_beams=2))
    assert [[*one.top] for one in beams.logprobs[1:]] == [[*one.top] for one in plain.logprobs[1:]]


def test_a_target_gets_no_space_from_a_normalizer_that_prepends_one(tmp_path):
    file = str(write_tiny_llama(tmp_path) / "tokenizer.json")
    saved = Tokenizer.from_file(file)
    saved.normalizer = normalizers.Sequence([normalizers.Prepend(" "), normalizers.Lowercase()])
    saved.save(file)
    tokenizer = CheckpointTokenizer(tmp_path, read_config(tmp_path))
    assert tokenizer.decode(tokenizer.encode("Sing")) == " sing"
    assert tokenizer.decode(tokenizer.encode("ING", continuation=True)) == "ing"


@pytest.mark.parametrize("name", ["tiny", "published"])
def test_int8_keeps_the_perplexity_and_alone_equals_batched(tmp_path, name):
    folder, cases = (
        write_tiny_llama(tmp_path) if name == "tiny" else published_llama(),
        EXPECTED[name],
    )
    texts = [(*case["prompt_ids"], *case["ids"]) for case in cases]
    sampled = [Request(case["prompt"], seed=1, max_tokens=6, logprobs=0) for case in cases]
    with closing(load(folder, replace(FLOAT32, precision="int8"))) as runtime:
        echoes = complete(runtime, *(Request(t, 0, 0, echo=True, logprobs=0) for t in texts))
        assert complete(runtime, *sampled) == [complete(runtime, one)[0] for one in sampled]
    ours = [entry.logprob for echo in echoes for entry in echo.logprobs[1:]]
    theirs = [logprob for case in cases for logprob in case["logprobs"]]
    assert np.corrcoef(ours, theirs)[0, 1] > 0.995
    assert np.exp(np.mean(theirs) - np.mean(ours)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "qwen2_moe"}, "model_type 'qwen2_moe'"),
        ({"attention_bias": True}, r"no tensor layers\.0\.self_attn\.q_proj\.bias"),
        ({"model_type": "qwen3"}, "no tensor .*q_norm"),
        ({"model_type": "mistral", "mlp_bias": True}, "mlp_bias"),
        ({"model_type": "mistral", "sliding_window": 0}, "sliding_window is 0"),
        ({"model_type": "qwen2", "layer_types": ["sliding_attention"] * 2}, "window is None"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 2}, "linear_attention"),
        ({"model_type": "qwen2", "dual_chunk_attention_config": {"chunk_size": 8}}, "dual_chunk"),
        ({"sliding_window": 8}, "sliding_window"),
        ({"is_causal": False}, "is_causal"),
        ({"head_dim": 11}, "head_dim"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"rope_parameters": {"rope_type": "proportional"}}, "rope_type 'proportional'"),
        ({"rope_scaling": {"type": "su", "factor": 2.0}}, "rope_type 'su'"),
        ({"rope_scaling": {"type": "default", "mrope_section": [2, 2, 2]}}, "mrope_section"),
        ({"rope_scaling": {"type": "linear"}}, "factor"),
        ({"rope_scaling": {"type": "linear", "factor": 0}}, "'linear' are out of range"),
        ({"rope_scaling": {"type": "linear", "factor": "2"}}, "factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor 0.5"),
        ({"hidden_act": "mish"}, "hidden_act 'mish'"),
        ({"num_key_value_heads": 3}, "does not divide"),
        ({"num_hidden_layers": 1}, "more layers than"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(tmp_path, settings, message):
    with pytest.raises(LoadError, match=message):
        load(write_tiny_llama(tmp_path, **settings), FLOAT32)
