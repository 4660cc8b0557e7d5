import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InferenceFailed, InvalidRequest, LoadError
from modelyard.core.generation import GenerationRequest as Request
from modelyard.runtimes.transformer.gpt2 import load
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.completions import check_resumes_at_every_cut, complete, start
from tests.fixtures.gpt2 import CONTEXT, published_gpt2, write_fine_tuned_gpt2, write_tiny_gpt2
from tests.fixtures.isolation import REPOSITORY

EXPECTED = json.loads((REPOSITORY / "tests/expected/gpt2.json").read_text())
FLOAT32 = LoadOptions(max_batch_size=4, precision="float32")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    with closing(load(write_tiny_gpt2(tmp_path_factory.mktemp("tiny")), FLOAT32)) as runtime:
        yield runtime


@pytest.fixture(scope="module")
def fine_tuned(tmp_path_factory):
    folder = write_fine_tuned_gpt2(tmp_path_factory.mktemp("fine_tuned"))
    with compiling_on_demand():
        runtime = load(folder, replace(FLOAT32, max_batch_size=1))
    with closing(runtime):
        yield runtime


@pytest.fixture(scope="module")
def published():
    with compiling_on_demand():
        runtime = load(published_gpt2(), FLOAT32)
    with closing(runtime):
        yield runtime


@pytest.fixture(params=["tiny", "fine_tuned", "published"])
def checkpoint(request):
    return request.getfixturevalue(request.param), EXPECTED[request.param]


def greedy(case, **settings):
    return Request(case["prompt"], max_tokens=EXPECTED["new_tokens"], temperature=0, **settings)


def test_greedy_text_equals_transformers_alone_and_in_a_batch(checkpoint):
    runtime, cases = checkpoint
    alone = [complete(runtime, greedy(case))[0] for case in cases[:2]]
    together = complete(runtime, *map(greedy, cases))
    assert alone == together[:2]
    assert [list(result.token_ids) for result in together] == [case["ids"] for case in cases]
    assert [result.text for result in together] == [case["text"] for case in cases]


def test_logprobs_of_prompt_and_completion_equal_transformers(checkpoint):
    runtime, cases = checkpoint
    results = complete(runtime, *(greedy(case, echo=True, logprobs=3) for case in cases))
    for result, case in zip(results, cases, strict=True):
        assert result.text == case["prompt"] + case["text"]
        logprobs = [entry.logprob for entry in result.logprobs]
        assert logprobs == pytest.approx([None, *case["logprobs"]], abs=1e-3)
        assert list(result.logprobs[-1].top.values()) == pytest.approx(case["last_top"], abs=1e-3)


def test_the_repetition_penalty_equals_transformers(checkpoint):
    runtime, cases = checkpoint
    results = complete(runtime, *(greedy(case, repetition_penalty=1.5) for case in cases[:4]))
    assert [list(r.token_ids) for r in results] == [case["penalised_ids"] for case in cases[:4]]


def test_beam_search_equals_transformers(checkpoint):
    runtime, cases = checkpoint
    if runtime._model.slots < 3:
        with pytest.raises(InvalidRequest, match="num_beams: expected at most 1"):
            complete(runtime, greedy(cases[0], num_beams=3))
        return
    results = complete(runtime, *(greedy(case, num_beams=3) for case in cases[-2:]))
    assert [list(r.token_ids) for r in results] == [case["beam_ids"] for case in cases[-2:]]


def test_a_completion_cut_at_any_point_goes_on_as_if_unbroken(tiny):
    request = Request("héllo", seed=5, max_tokens=40, echo=True, logprobs=1, presence_penalty=1)
    [whole] = complete(tiny, request)
    stop = (whole.text[10:12] + "never", whole.text[-6:-3])
    pieces = check_resumes_at_every_cut(tiny, replace(request, stop=stop))
    assert pieces[-1].finish_reason == "stop"
    assert sum(not piece.text for piece in pieces) > 5  # bytes and prefixes were held back


@pytest.mark.parametrize("mishap", ["failed step", "preemption"])
def test_samples_and_beams_that_lose_their_slots_give_the_same_tokens(tiny, monkeypatch, mishap):
    sample = Request("héllo", seed=5, max_tokens=12, ignore_eos=True)
    requests = [replace(sample, prompt="a longer prompt, which stays"), sample]
    requests.append(Request("h", max_tokens=12, num_beams=2, ignore_eos=True))
    unbroken = complete(tiny, *requests)
    launch, rows, late = tiny._model.launch, [], []

    def launch_with_mishap(step):
        rows.append(len(step.chunks))
        if len(rows) == 4 and mishap == "failed step":
            raise RuntimeError("out of memory")
        if len(rows) == 4:
            late.extend(start(tiny, Request("x", max_tokens=2, num_beams=3)))
        return launch(step)

    monkeypatch.setattr(tiny._model, "launch", launch_with_mishap)
    assert complete(tiny, *requests) == unbroken
    assert rows[3] == 4 > rows[4]
    assert all(stream.rest().token_ids for stream in late)


def test_a_cached_prefix_changes_no_token_and_no_logprob(published):
    case = EXPECTED["published"][-1]
    request = Request(case["prompt"], 3, 8, logprobs=2, cache_scope="new")
    [uncached], [cached] = complete(published, request), complete(published, request)
    assert (uncached.cached_tokens, cached.cached_tokens) == (0, len(case["prompt_ids"]) // 32 * 32)
    assert cached == uncached


def test_a_cache_of_one_context_serves_every_slot_and_refuses_beams_that_cannot_fit(tiny, tmp_path):
    requests = [Request("abc"[n] * 20, n, 50, ignore_eos=True) for n in range(3)]
    options = replace(FLOAT32, cache_bytes=1)
    with compiling_on_demand(), closing(load(write_tiny_gpt2(tmp_path), options)) as small:
        assert small._model.pages == 3
        assert complete(small, *requests) == complete(tiny, *requests)
        with pytest.raises(InvalidRequest, match=r"192 tokens of cache, which has 96.*cache_bytes"):
            complete(small, replace(requests[0], num_beams=2))


def test_a_score_equals_transformers(published):
    logprobs = EXPECTED["published"][1]["logprobs"]
    pairs = published.prepare_pairs(["The capital", "The"], [" of France is", ""])
    assert published.score(pairs) == pytest.approx([sum(logprobs[1:4]), 0], abs=1e-3)


def test_token_ids_are_echoed_with_logprobs_and_no_new_tokens(published):
    case = EXPECTED["published"][3]
    request = Request(tuple(case["prompt_ids"]), max_tokens=0, echo=True, logprobs=1)
    [result] = complete(published, request)
    assert (result.text, result.token_ids) == (case["prompt"], ())
    assert result.logprobs[0].token == r"bytes:\xe6\x97"
    logprobs = [entry.logprob for entry in result.logprobs[1:]]
    assert logprobs == pytest.approx(case["logprobs"][: result.prompt_tokens - 1], abs=1e-3)


def test_a_seeded_request_does_not_depend_on_its_neighbours(checkpoint):
    runtime, _ = checkpoint
    request = Request("Once upon a time", seed=7, max_tokens=30, top_p=0.9, ignore_eos=True)
    others = [
        replace(request, seed=8),
        Request("x" * 50, max_tokens=3, top_k=5, presence_penalty=1),
        Request("", temperature=0, logprobs=2),
        Request("y" * 20, max_tokens=7),
    ]
    [alone] = complete(runtime, request)
    other_seed, *_, among_others = complete(runtime, *others, request)
    assert among_others == alone
    assert other_seed.text != alone.text


def test_bfloat16_stays_close_to_float32_and_rounds_alike_in_any_batch_or_when_resumed():
    options = replace(FLOAT32, precision="bfloat16")
    with compiling_on_demand(), closing(load(published_gpt2(), options)) as runtime:
        case = EXPECTED["published"][-1]
        tokens = tuple(case["prompt_ids"] + case["ids"])
        [result] = complete(runtime, Request(tokens, max_tokens=0, echo=True, logprobs=0))
        errors = np.subtract([entry.logprob for entry in result.logprobs[1:]], case["logprobs"])
        assert 1e-3 < abs(errors).mean() < 0.1

        requests = [
            Request(tokens[: 6 + 9 * n], seed=n, max_tokens=8, logprobs=0) for n in range(4)
        ]
        [alone], [batched, *_] = complete(runtime, requests[0]), complete(runtime, *requests)
        assert alone.text == batched.text
        assert [entry.logprob for entry in alone.logprobs] == pytest.approx(
            [entry.logprob for entry in batched.logprobs], abs=1e-4
        )

        [rest] = complete(runtime, replace(requests[0], already_generated=alone.token_ids[:4]))
        assert [entry.logprob for entry in rest.logprobs] == pytest.approx(
            [entry.logprob for entry in alone.logprobs[4:]], abs=1e-4
        )


def test_nothing_compiles_after_loading(tiny, caplog):
    with jax.log_compiles():
        jax.jit(lambda x: x + 1)(1)
    assert "Compiling" in caplog.text
    caplog.clear()
    jax.config.update("jax_log_compiles", True)  # the context manager holds for one thread only
    try:
        for count in range(1, 6):
            request = Request("x" * 14 * count, max_tokens=3, echo=True, logprobs=1, top_k=3)
            complete(tiny, *[replace(request, presence_penalty=1)] * count)
    finally:
        jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text


def test_the_context_can_be_filled_to_its_last_position(tiny):
    request = Request("x" * 40, max_tokens=CONTEXT - 40, logprobs=0, ignore_eos=True, echo=True)
    [cached] = complete(tiny, request)
    tokens = (ord("x") - ord("!"),) * 40 + cached.token_ids
    [recomputed] = complete(tiny, replace(request, prompt=tokens, max_tokens=0))
    assert len(recomputed.logprobs) == CONTEXT
    assert [entry.logprob for entry in cached.logprobs] == pytest.approx(
        [entry.logprob for entry in recomputed.logprobs], abs=1e-3
    )


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (Request("x" * 70, max_tokens=11), "70 tokens plus max_tokens 11 make 81.* 80 tokens"),
        (Request("x" * 81, max_tokens=0), "81 tokens cannot fit .* 80 tokens"),
        (Request((1, 260)), "from 0 to 259, got 260 at position 1"),
        (Request((-1,)), "got -1 at position 0"),
    ],
)
def test_a_prompt_that_the_model_cannot_take_is_refused_with_the_numbers(tiny, asked, message):
    with pytest.raises(InvalidRequest, match=message):
        tiny.prepare(asked, print)


def test_a_request_that_turns_to_nan_fails_and_leaves_nothing_in_its_slot(tmp_path):
    file = write_fine_tuned_gpt2(tmp_path) / "model.safetensors"
    tensors = load_file(file)
    tensors["transformer.wte.weight"][0] = np.nan
    save_file(tensors, file)
    case = EXPECTED["fine_tuned"][0]
    options = replace(FLOAT32, max_batch_size=1)
    with compiling_on_demand(), closing(load(tmp_path, options)) as runtime:
        with pytest.raises(InferenceFailed, match="not finite"):
            complete(runtime, Request((0,) * 40))
        assert list(complete(runtime, greedy(case))[0].token_ids) == case["ids"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "llama"}, "model_type 'llama'"),
        ({"activation_function": "mish"}, "activation_function 'mish'"),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"n_head": 5}, "n_head 5"),
        ({"n_layer": 3}, r"no tensor h\.2\.ln_1"),
        ({"n_layer": 1}, "more layers than"),
        ({"vocab_size": 300}, r"wte\.weight has shape \(260, 32\)"),
    ],
)
def test_a_checkpoint_that_cannot_be_run_is_refused_by_name(tmp_path, settings, message):
    with pytest.raises(LoadError, match=message):
        load(write_tiny_gpt2(tmp_path, **settings), FLOAT32)


@pytest.mark.parametrize(
    ("files", "message"),
    [(["config.json"], r"config\.json"), (["vocab.json", "merges.txt"], "tokenizer")],
)
def test_a_missing_file_is_named(tmp_path, files, message):
    write_tiny_gpt2(tmp_path)
    for name in files:
        (tmp_path / name).unlink()
    with pytest.raises(LoadError, match=message):
        load(tmp_path, FLOAT32)


def test_the_runtime_imports_without_the_serving_stack():
    absent = ["ray", "pydantic", "starlette", "tensorflow", "psutil", "orjson"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {load.__module__}"
    subprocess.run([sys.executable, "-c", code], check=True)
