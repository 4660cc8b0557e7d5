"""The stock client, the real routes and SmolLM2 in float32, against transformers' answers."""

import json

import openai
import pytest
import yaml
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

from tests.fixtures.chat import as_tool
from tests.fixtures.cluster import config_with
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.llama import published_llama
from tests.fixtures.whole_steps import as_on_an_accelerator
from tests.released.without_ray import serving

CASES = json.loads((REPOSITORY / "tests/expected/chat.json").read_text())
FRANCE = {"model": "smol", "messages": CASES[0]["messages"], "temperature": 0}
WEATHER = as_tool("weather", city={"enum": ["Paris", "Oslo"]}, days={"enum": [1, 2]})


class Capital(BaseModel):
    city: str = Field(max_length=12)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    model = {"type": "llama", "source": str(published_llama()), "precision": "float32"}
    config = tmp_path_factory.mktemp("smol") / "serve_config.yaml"
    config.write_text(yaml.safe_dump(config_with(models={"smol": model | {"max_batch_size": 2}})))
    with as_on_an_accelerator(False), serving(config) as url:
        yield openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


@pytest.mark.parametrize("case", CASES, ids=["short", "emoji"])
def test_text_usage_and_logprobs_equal_transformers(client, case):
    asked = FRANCE | {"messages": case["messages"], "logprobs": True, "top_logprobs": 2}
    answer = client.chat.completions.create(**asked, max_completion_tokens=16)
    [choice], usage = answer.choices, answer.usage
    assert (choice.message.role, choice.message.content) == ("assistant", case["text"])
    assert choice.finish_reason == ("stop" if case["ended"] else "length")
    assert [usage.prompt_tokens, usage.completion_tokens] == case["usage"]

    entries = choice.logprobs.content
    assert b"".join(bytes(one.bytes) for one in entries).decode(errors="replace") == case["text"]
    best_two = case["best_two"][: -1 if case["ended"] else None]
    for entry, expected in zip(entries, best_two, strict=True):
        assert [one.logprob for one in entry.top_logprobs] == pytest.approx(expected, abs=1e-3)
        assert entry.logprob == entry.top_logprobs[0].logprob


def test_a_stream_has_each_choices_role_text_and_end_and_then_the_usage(client):
    asked = FRANCE | {"n": 2, "stop": " is", "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(**asked, stream=True)
    assert {chunk.object for chunk in chunks} == {"chat.completion.chunk"}
    for index in range(2):
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert (own[0].delta.role, own[-1].finish_reason) == ("assistant", "stop")
        assert "".join(one.delta.content or "" for one in own) == "The capital of France"
    assert (last.choices, last.usage.prompt_tokens) == ([], CASES[0]["usage"][0])


def test_a_later_turn_finds_the_earlier_ones_in_the_cache(client):
    first = client.chat.completions.create(**FRANCE)
    messages = [
        *FRANCE["messages"],
        first.choices[0].message,
        {"role": "user", "content": "Italy?"},
    ]
    second = client.chat.completions.create(**FRANCE | {"messages": messages}, max_tokens=1)
    assert second.usage.prompt_tokens_details.cached_tokens == 32


def test_parse_gives_an_instance(client):
    message = client.chat.completions.parse(**FRANCE, response_format=Capital).choices[0].message
    assert message.parsed == Capital(city="Paris")


def test_a_streamed_call_adds_up_to_the_whole_one_and_its_result_goes_back(client):
    asked = FRANCE | {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False}
    whole = client.chat.completions.create(**asked).choices[0]
    with client.chat.completions.stream(**asked) as stream:
        streamed = stream.get_final_completion().choices[0]
    for choice in (whole, streamed):
        [call] = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        assert (call.type, call.function.name) == ("function", "weather")
        assert json.loads(call.function.arguments).keys() == {"city", "days"}
        assert call.function.arguments == whole.message.tool_calls[0].function.arguments

    result = {"role": "tool", "tool_call_id": call.id, "content": "Snow"}
    messages = [*FRANCE["messages"], streamed.message, result]
    after = client.chat.completions.create(**FRANCE | {"messages": messages}, max_tokens=2)
    assert after.usage.completion_tokens == 2


def test_langchain_gets_structured_output(client):
    model = ChatOpenAI(model="smol", base_url=str(client.base_url), api_key="unused", temperature=0)
    assert model.with_structured_output(Capital).invoke(FRANCE["messages"]) == Capital(city="Paris")


def test_a_bias_bans_a_token_in_a_completion(client):
    asked = {"model": "smol", "prompt": "The capital of France is", "max_tokens": 1}
    asked |= {"temperature": 0, "logprobs": 2}
    best, second = client.completions.create(**asked).choices[0].logprobs.top_logprobs[0]
    vocabulary = json.loads((published_llama() / "tokenizer.json").read_text())["model"]["vocab"]
    banned = {str(vocabulary[best.replace(" ", "Ġ")]): -100}
    assert client.completions.create(**asked, logit_bias=banned).choices[0].text == second


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": []}, "messages: "),
        ({"messages": [{"role": "bot", "content": "a"}]}, "messages.0.role"),
        ({"messages": [{"role": "user"}]}, "messages.0: needs content"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "only parts of type text"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"max_tokens": 9000}, "context of"),
        ({"logit_bias": {"a": 1}}, "logit_bias"),
        ({"tool_choice": "required"}, "needs tools"),
        ({"tool_choice": "any"}, "should be none, auto, required or a function"),
        ({"tools": [WEATHER, WEATHER]}, "twice"),
        ({"tools": [WEATHER], "tool_choice": as_tool("wether")}, "did you mean"),
        ({"response_format": {"type": "json_schema"}}, "should have json_schema"),
        ({"store": True}, "store"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_mistake_is_a_400_that_names_it(client, fields, message, stream):
    with pytest.raises(openai.BadRequestError, match=message):
        client.chat.completions.create(**FRANCE | fields, stream=stream)
