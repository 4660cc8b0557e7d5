import time
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from tests.fixtures.cluster import wait_until

PROMPT = "The meaning of life is"
PROMPT_IDS = [464, 3616, 286, 1204, 318]


def complete(client, prompt=PROMPT, **options):
    return client.completions.create(model="gpt2", prompt=prompt, **options)


def test_a_completion_reports_its_usage_and_why_it_ended(client):
    answer = complete(client, max_tokens=7, temperature=0)
    assert answer.choices[0].finish_reason == "length"
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (5, 7)


def test_token_ids_are_a_prompt_too(client):
    texts = [complete(client, p, temperature=0).choices[0].text for p in (PROMPT, PROMPT_IDS)]
    assert texts[0] == texts[1]


def test_each_prompt_gets_n_choices_in_order(client):
    answer = complete(client, ["One,", "Two,"], n=3, seed=1, echo=True, max_tokens=8)
    assert [choice.index for choice in answer.choices] == list(range(6))
    assert [choice.text[:4] for choice in answer.choices] == ["One,"] * 3 + ["Two,"] * 3
    assert len({choice.text for choice in answer.choices}) == 6
    assert answer.usage.prompt_tokens == 4


@pytest.mark.parametrize(
    "options", [{"temperature": 0, "stop": "e m"}, {"seed": 7, "top_p": 0.9, "logprobs": 2}]
)
def test_streamed_pieces_join_to_the_unstreamed_text(client, options):
    whole = complete(client, max_tokens=24, **options)
    *chunks, last = complete(
        client, max_tokens=24, stream=True, stream_options={"include_usage": True}, **options
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert last.usage == whole.usage


def test_more_callers_than_slots_are_all_answered(client):
    def ask(index):
        options = {"echo": True, "max_tokens": 4 + index % 5, "extra_body": {"ignore_eos": True}}
        return complete(client, f"Item {index}:", **options)

    with ThreadPoolExecutor(40) as pool:
        for index, answer in enumerate(pool.map(ask, range(40))):
            assert answer.choices[0].text.startswith(f"Item {index}:")
            assert answer.usage.completion_tokens == 4 + index % 5


def test_a_score_is_the_sum_of_the_echoed_log_probabilities(cluster, client):
    echoed = complete(client, PROMPT + " not clear", echo=True, logprobs=0, max_tokens=0)
    expected = sum(echoed.choices[0].logprobs.token_logprobs[len(PROMPT_IDS) :])
    answer = cluster.post("/v1/score", model="gpt2", inputs=[PROMPT], targets=[" not clear"])
    assert answer["scores"] == [pytest.approx(expected, abs=0.1)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_cannot_fit_gets_a_400_with_the_numbers(client, stream):
    with pytest.raises(openai.BadRequestError, match=r"1,?024") as raised:
        complete(client, [464] * 999, max_tokens=77, stream=stream)
    assert "999" in raised.value.message
    assert "77" in raised.value.message


@pytest.mark.parametrize(
    "options", [{"logit_bias": {"13": 101}}, {"suffix": "end"}, {"best_of": 3}, {"min_p": 0.1}]
)
def test_an_unsupported_parameter_is_refused_by_name(client, options):
    with pytest.raises(openai.BadRequestError, match=next(iter(options))):
        complete(client, extra_body=options)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_disconnects_stops_the_engine(cluster, client, stream):
    replica = psutil.Process(cluster.status()["gpt2"]["replicas"][0]["pid"])
    # Minutes of work, were it left to finish.
    options = {"n": 128, "max_tokens": 1000, "extra_body": {"ignore_eos": True}}
    if stream:
        with complete(client, stream=True, **options) as chunks:
            next(chunks)
    else:
        with pytest.raises(openai.APITimeoutError):
            complete(client, timeout=2, **options)

    def engine_is_idle():
        before = replica.cpu_times().user
        time.sleep(1)
        return replica.cpu_times().user - before < 0.1

    wait_until(engine_is_idle, 30)
    assert complete(client, max_tokens=1, timeout=30).usage.completion_tokens == 1


def test_an_answer_that_could_pass_the_limit_is_refused_before_the_work(client):
    with pytest.raises(openai.APIStatusError, match=r"limits\.max_answer_bytes") as raised:
        complete(client, ["a"] * 4, n=128, max_tokens=1000, logprobs=20, timeout=60)
    assert raised.value.status_code == 413
