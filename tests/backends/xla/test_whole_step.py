"""An accelerator's programs, run on the CPU and lowered for CUDA."""

import json
import re
from contextlib import closing
from dataclasses import replace

import jax
import numpy as np
import pytest

from modelyard.backends.xla import whole_step
from modelyard.core.contracts import LoadOptions
from modelyard.core.generation import GenerationRequest as Request
from modelyard.runtimes.registry import RUNTIMES
from tests.fixtures.completions import complete
from tests.fixtures.gpt2 import write_tiny_gpt2
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.llama import write_tiny_llama
from tests.fixtures.t5 import write_tiny_t5
from tests.fixtures.whole_steps import as_on_an_accelerator

OPTIONS = LoadOptions(max_batch_size=3, precision="float32")
SAMPLED = [
    Request("the cat", seed, 12, ignore_eos=True, **settings)
    for seed, settings in enumerate(
        [{}, {"temperature": 0.7}, {"top_p": 0.5}, {"top_k": 5}, {"frequency_penalty": 1}]
    )
]


def load(kind, folder, whole=True, warm=False, **options):
    {"gpt2": write_tiny_gpt2, "t5": write_tiny_t5}[kind](folder)
    vocabulary = folder / "spiece.model" if kind == "t5" else None
    with as_on_an_accelerator(whole, warm):
        return closing(
            RUNTIMES[kind].load(folder, replace(OPTIONS, vocabulary=vocabulary, **options))
        )


@pytest.fixture(scope="module", params=["gpt2", pytest.param("t5", marks=pytest.mark.long)])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def runtime(kind, tmp_path_factory):
    with load(kind, tmp_path_factory.mktemp(kind), warm=True) as runtime:
        yield runtime


def decode_calls(runtime, monkeypatch, *requests):
    """The arguments of each, and the answers."""
    backend, calls = runtime._model.backend, []
    program = backend.decode_program
    monkeypatch.setattr(
        backend, "decode_program", lambda *call: calls.append(call) or program(*call)
    )
    results = complete(runtime, *requests)
    monkeypatch.undo()
    return calls, results


def test_greedy_tokens_and_logprobs_equal_transformers(runtime, kind):
    expected = json.loads((REPOSITORY / f"tests/expected/{kind}.json").read_text())
    cases = expected["tiny"]
    plain = [Request(case["prompt"], 0, expected["new_tokens"], 0) for case in cases]
    assert [list(r.token_ids) for r in complete(runtime, *plain)] == [c["ids"] for c in cases]
    results = complete(runtime, *(replace(r, logprobs=0, echo=kind == "gpt2") for r in plain))
    for result, case in zip(results, cases, strict=True):
        logprobs = [entry.logprob for entry in result.logprobs if entry.logprob is not None]
        assert logprobs == pytest.approx(case["logprobs"], abs=1e-3)


def test_a_seed_gives_the_text_that_it_gives_on_a_cpu(runtime, kind, tmp_path):
    requests = [*SAMPLED, Request("a", max_tokens=8, num_beams=3)]
    with load(kind, tmp_path, whole=False, max_batch_size=4) as by_layer:
        expected = complete(by_layer, *requests)
    assert complete(runtime, *requests) == expected
    assert [complete(runtime, request)[0] for request in requests] == expected


def test_a_step_is_one_dispatch_that_donates_the_cache_and_is_fed_on_the_device(
    runtime, monkeypatch, caplog
):
    jax.config.update("jax_log_compiles", True)  # the context manager holds for one thread only
    try:
        calls, _ = decode_calls(runtime, monkeypatch, *SAMPLED[:3])
    finally:
        jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text
    assert len(calls) == 12
    assert all((call[4].tokens == -1).all() for call in calls[1:])


def test_a_resumed_sequence_goes_on_with_the_same_tokens(runtime):
    [whole] = complete(runtime, SAMPLED[0])
    resumed = replace(SAMPLED[0], already_generated=whole.token_ids[:7])
    assert complete(runtime, resumed, SAMPLED[1])[0].token_ids == whole.token_ids[7:]


def test_a_long_sequence_costs_one_more_dispatch_and_changes_no_token(tmp_path, monkeypatch):
    monkeypatch.setattr(whole_step, "_MOST_PAGES_READ", 16)
    write_tiny_llama(tmp_path, max_position_embeddings=500)
    with as_on_an_accelerator():
        runtime = RUNTIMES["llama"].load(tmp_path, replace(OPTIONS, max_batch_size=4))
    requests = [Request((7,) * n, n, 6, ignore_eos=True) for n in (1, 130, 1, 2)]
    with closing(runtime):
        alone = [complete(runtime, request)[0] for request in requests]
        calls, together = decode_calls(runtime, monkeypatch, *requests)
    assert together == alone
    assert [call[4].pages.shape for call in calls] == [(4, 4), (1, 16)] * 6


@pytest.mark.parametrize("asked", [SAMPLED[0], SAMPLED[2]], ids=["plain", "filtered"])
def test_a_step_lowers_for_cuda_with_no_loop_and_no_call_to_the_host(runtime, monkeypatch, asked):
    [call], _ = decode_calls(runtime, monkeypatch, replace(asked, max_tokens=1))
    traced = runtime._model.backend.decode_program.trace(*call)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search(r"stablehlo\.(while|case|if)\b|callback", text)
    assert text.count("tf.aliasing_output") == len(call[2])
    assert ("stablehlo.sort" in text) == (asked.top_p < 1)


def test_in_bfloat16_every_product_has_16_bit_operands(tmp_path, monkeypatch):
    [case, *_] = json.loads((REPOSITORY / "tests/expected/gpt2.json").read_text())["tiny"]
    echo = Request((*case["prompt_ids"], *case["ids"]), max_tokens=1, echo=True, logprobs=0)
    with load("gpt2", tmp_path, precision="bfloat16", max_batch_size=1) as runtime:
        [call], [result] = decode_calls(runtime, monkeypatch, echo)
        traced = runtime._model.backend.decode_program.trace(*call)
    products = re.findall(r"dot_general.*: \((.*)\) ->", traced.lower().as_text())
    assert len(products) == 2 * 6 + 1
    assert all(operands.count("bf16") == 2 for operands in products)
    errors = np.subtract([entry.logprob for entry in result.logprobs[1:-1]], case["logprobs"])
    assert 1e-4 < abs(errors).mean() < 0.1
