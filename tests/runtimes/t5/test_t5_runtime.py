import json
from contextlib import closing
from dataclasses import replace

import jax
import pytest
from safetensors.numpy import load_file
from transformers import AutoTokenizer

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InferenceFailed, InvalidRequest
from modelyard.core.generation import GenerationRequest as Request
from modelyard.runtimes.transformer.t5 import load
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.completions import check_resumes_at_every_cut, complete, start
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.t5 import CONTEXT, END, published_t5, t5x_arrays, write_t5x
from tests.fixtures.whole_steps import as_on_an_accelerator

EXPECTED = json.loads((REPOSITORY / "tests/expected/t5.json").read_text())
FLOAT32 = LoadOptions(max_batch_size=4, precision="float32")


@pytest.fixture(scope="module")
def tiny(tiny_folder):
    options = replace(FLOAT32, vocabulary=tiny_folder / "spiece.model")
    with closing(load(tiny_folder, options)) as runtime:
        yield runtime


@pytest.fixture(scope="module", params=["tiny", "t5-small", "flan-t5-small"])
def checkpoint(request):
    if request.param == "tiny":
        yield request.getfixturevalue("tiny"), EXPECTED["tiny"]
        return
    with compiling_on_demand():
        runtime = load(published_t5(request.param), FLOAT32)
    with closing(runtime):
        yield runtime, EXPECTED[request.param]


def greedy(case, **settings):
    return Request(case["prompt"], max_tokens=EXPECTED["new_tokens"], temperature=0, **settings)


def check_predictions(runtime, cases):
    results = complete(runtime, *(greedy(case, logprobs=0) for case in cases))
    for result, case in zip(results, cases, strict=True):
        assert (list(result.token_ids), result.text) == (case["ids"], case["text"])
        assert result.prompt_tokens == len(case["prompt_ids"])
        logprobs = [entry.logprob for entry in result.logprobs]
        assert logprobs == pytest.approx(case["logprobs"], abs=1e-3)


def check_scores(runtime, cases):
    pairs = runtime.prepare_pairs(*([case[key] for case in cases] for key in ("prompt", "target")))
    scores = runtime.score(pairs)
    assert scores == pytest.approx([case["score"] for case in cases], abs=1e-3)
    # The sixth target is so long that the float32 loss itself is off by more than this.
    assert scores[:5] == pytest.approx([-case["summed_loss"] for case in cases[:5]], abs=1e-3)


def test_greedy_predictions_equal_transformers_alone_and_in_a_batch(checkpoint):
    runtime, cases = checkpoint
    check_predictions(runtime, cases[:1])
    check_predictions(runtime, cases)


def test_scores_include_the_end_token_and_equal_transformers(checkpoint):
    check_scores(*checkpoint)


def test_the_repetition_penalty_equals_transformers(checkpoint):
    runtime, cases = checkpoint
    results = complete(runtime, *(greedy(case, repetition_penalty=1.5) for case in cases[:4]))
    assert [list(r.token_ids) for r in results] == [case["penalised_ids"] for case in cases[:4]]


def test_beam_search_equals_transformers(checkpoint):
    runtime, cases = checkpoint
    searches = [(case, search) for case in cases for search in case["beams"]]
    assert any(search["ids"] != case["ids"] for case, search in searches)
    requests = [greedy(case, logprobs=1, **search["settings"]) for case, search in searches]
    for result, (_, search) in zip(complete(runtime, *requests), searches, strict=True):
        assert list(result.token_ids) == search["ids"]
        assert result.finish_reason == ("stop" if search["ids"][-1] == END else "length")
        logprobs = [entry.logprob for entry in result.logprobs]
        assert logprobs == pytest.approx(search["logprobs"], abs=1e-3)
    assert runtime.load_factor() == (0, 0)


def test_t5_small_in_t5x_layout_gives_the_same_answers(tmp_path):
    folder = published_t5()
    write_t5x(tmp_path / "checkpoint_7", t5x_arrays(load_file(folder / "model.safetensors")))
    options = replace(FLOAT32, vocabulary=folder / "spiece.model")
    with compiling_on_demand(), closing(load(tmp_path, options)) as runtime:
        check_predictions(runtime, EXPECTED["t5-small"][:5])
        check_scores(runtime, EXPECTED["t5-small"][:5])


def test_a_search_survives_a_neighbour_that_breaks_admission(tiny, monkeypatch):
    case, model = EXPECTED["tiny"][1], tiny._model
    search = max(case["beams"], key=lambda search: len(search["ids"]))
    launch, neighbours = model.launch, []

    def invite_or_break(step):
        if len(step.chunks[0].sequence.generated) == 3 and not neighbours:
            neighbours.extend(start(tiny, Request((5, 5))))
        if any(sequence.source == (5, 5) for sequence in step.sources):
            raise RuntimeError("broken")
        return launch(step)

    monkeypatch.setattr(model, "launch", invite_or_break)
    [result] = complete(tiny, greedy(case, **search["settings"]))
    assert list(result.token_ids) == search["ids"]
    with pytest.raises(InferenceFailed, match="broken"):
        neighbours[0].rest()


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_completion_cut_at_any_point_goes_on_as_if_unbroken(tiny, temperature):
    asked = Request("the cat", 3, 36, temperature, logprobs=1, ignore_eos=True)
    pieces = check_resumes_at_every_cut(tiny, replace(asked, frequency_penalty=0.5, stop=(" é",)))
    assert len(pieces) == 36


def test_the_same_jobs_give_the_same_bits_and_compile_nothing(tiny, caplog):
    requests = [
        Request("ab " * (n % 9), n, n % CONTEXT, top_p=0.9, top_k=n % 7, logprobs=2)
        for n in range(60)
    ]
    requests[5::10] = [Request("cat", num_beams=3, logprobs=0)] * 6
    jax.config.update("jax_log_compiles", True)  # the context manager holds for one thread only
    try:
        first = complete(tiny, *requests)
        assert complete(tiny, *requests) == first
    finally:
        jax.config.update("jax_log_compiles", False)
    assert len({result.text for result in first}) > 30
    assert "Compiling" not in caplog.text


def test_the_longest_input_and_output_fit_together(tiny):
    [result] = complete(tiny, Request((5,) * CONTEXT, max_tokens=CONTEXT, ignore_eos=True))
    assert (result.prompt_tokens, len(result.token_ids)) == (CONTEXT, CONTEXT)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": "a" * CONTEXT}, "prompt's 49 tokens"),
        ({"prompt": (3, 64)}, "prompt: .* got 64 at position 1"),
        ({"prompt": ()}, "prompt: is empty"),
        ({"max_tokens": CONTEXT + 1}, "max_tokens: expected at most 48"),
        ({"already_generated": (64,)}, "already_generated: expected token ids"),
        ({"already_generated": (-1,)}, "already_generated: expected token ids"),
        ({"echo": True}, "echo:"),
        ({"length_penalty": 2}, "length_penalty:"),
        ({"num_beams": 5}, "num_beams: expected at most 4.*max_batch_size"),
        ({"num_beams": 2, "temperature": 0.5}, "temperature:"),
        ({"num_beams": 2, "top_k": 5}, "top_k:"),
        ({"num_beams": 2, "top_p": 0.5}, "top_p:"),
        ({"num_beams": 2, "stop": ("a",)}, "stop:"),
        ({"num_beams": 2, "repetition_penalty": 2}, "repetition_penalty:"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(tiny, settings, message):
    with pytest.raises(InvalidRequest, match=message):
        complete(tiny, Request(**{"prompt": "a", **settings}))


def test_a_target_that_does_not_fit_is_refused(tiny):
    with pytest.raises(InvalidRequest, match=r"targets\[1\]: The target's 49 tokens"):
        tiny.prepare_pairs(["a", "a"], ["a", "a" * CONTEXT])


@pytest.mark.parametrize("vocabulary", [None, "spiece.model"], ids=["folder", "named"])
def test_a_fill_in_answer_keeps_its_sentinels_when_asked(vocabulary):
    folder = published_t5("t5-small")
    options = replace(FLOAT32, vocabulary=vocabulary and folder / vocabulary)
    request = Request("The <extra_id_0> walks in <extra_id_1> park", max_tokens=8, temperature=0)
    with as_on_an_accelerator(False):
        runtime = load(folder, options)
    with closing(runtime):
        kept, skipped = complete(runtime, replace(request, skip_special_tokens=False), request)
    reference = AutoTokenizer.from_pretrained(folder)
    assert kept.text.startswith("<extra_id_0>")
    assert kept.text == reference.decode(kept.token_ids[: -1 if kept.end_token else None])
    assert skipped.text == reference.decode(skipped.token_ids, skip_special_tokens=True)
