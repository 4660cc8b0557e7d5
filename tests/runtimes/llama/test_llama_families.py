"""Llama's settings, Mistral, Qwen2 and Qwen3, against the stored answers of transformers."""

import json
from contextlib import closing
from itertools import product

import numpy as np
import pytest

from modelyard.backends.int8.dense import Dense
from modelyard.checkpoints.llama import read_config, read_model
from modelyard.checkpoints.rotary import read_rotation
from modelyard.core.contracts import LoadOptions
from modelyard.core.generation import GenerationRequest as Request
from modelyard.inspection.detection import detect_type
from modelyard.runtimes.transformer.llama import load
from tests.fixtures.completions import complete
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.llama import write_tiny_llama
from tests.fixtures.llama_families import FAMILIES, PROMPT, ROTARY, write_config, write_family
from tests.fixtures.whole_steps import as_on_an_accelerator

EXPECTED = json.loads((REPOSITORY / "tests/expected/llama_families.json").read_text())
# XLA is slow to compile, and the qwen3 case has layers of both types too.
ON_EACH_BACKEND = [
    *product(["llama", "mistral", "qwen2", "qwen3"], ["by layer", "whole steps"]),
    *product(FAMILIES, ["int8 unrounded"]),
]


def loaded(folder, precision, whole_steps=False):
    with as_on_an_accelerator(whole_steps):
        return closing(load(folder, LoadOptions(2, precision, warn=pytest.fail)))


def echo_of(expected):
    return Request((*PROMPT, *expected["ids"]), 0, 0, echo=True, logprobs=0)


def logprobs_of(result):
    return [entry.logprob for entry in result.logprobs[1:]]


@pytest.mark.parametrize(("family", "backend"), ON_EACH_BACKEND)
def test_greedy_tokens_and_logprobs_equal_transformers(tmp_path, monkeypatch, family, backend):
    """Rounded weights would hide a small mistake, so int8's kernels run here without them."""
    for method in ("quantize", "settle"):
        monkeypatch.setattr(Dense, method, lambda *_, **__: None)
    expected, is_int8 = EXPECTED["answers"][family], "int8" in backend
    greedy = Request(PROMPT, 0, len(expected["ids"]), 0, ignore_eos=True)
    folder = write_family(tmp_path, family)
    with loaded(folder, "int8" if is_int8 else "float32", backend == "whole steps") as runtime:
        [echo], [result] = complete(runtime, echo_of(expected)), complete(runtime, greedy)
    assert list(result.token_ids) == expected["ids"]
    assert logprobs_of(echo) == pytest.approx(expected["logprobs"], abs=5e-3 if is_int8 else 1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_int8_keeps_the_perplexity_and_alone_equals_batched(tmp_path, family):
    expected = EXPECTED["answers"][family]
    sampled = [Request(PROMPT[:length], seed=1, max_tokens=6, logprobs=0) for length in (3, 70)]
    with loaded(write_family(tmp_path, family), "int8") as runtime:
        [echo] = complete(runtime, echo_of(expected))
        together, alone = complete(runtime, *sampled), [complete(runtime, r)[0] for r in sampled]
    assert together == alone
    ours, theirs = logprobs_of(echo), expected["logprobs"]
    assert np.corrcoef(ours, theirs)[0, 1] > 0.995
    assert np.exp(np.mean(theirs) - np.mean(ours)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("name", ROTARY)
def test_the_rotation_of_a_long_context_equals_transformers(tmp_path, name):
    config = read_config(write_config(tmp_path, ROTARY[name]))
    rotation, expected = (
        read_rotation(config.rope_parameters, config.head_dim, config.max_position_embeddings),
        EXPECTED["rotations"][name],
    )
    assert rotation.frequencies.dtype == np.float32
    np.testing.assert_allclose(rotation.frequencies, expected["frequencies"], rtol=1e-6)
    assert rotation.magnitude == pytest.approx(expected["magnitude"])


@pytest.mark.parametrize(("saved", "window"), [({}, 4096), ({"sliding_window": None}, None)])
def test_mistral_has_a_window_unless_its_config_turns_it_off(tmp_path, saved, window):
    write_tiny_llama(tmp_path, model_type="mistral", **saved)
    blocks = read_model(tmp_path, read_config(tmp_path)).weights.blocks
    assert [block.attention.window for block in blocks] == [window] * 2


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_detected_as_llama(tmp_path, family):
    assert detect_type(write_family(tmp_path, family)) == "llama"
