import json
from contextlib import closing
from dataclasses import replace

import jsonschema
import pytest

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InvalidRequest
from modelyard.core.generation import Piece, join_calls
from modelyard.generation.tool_calls import TAGGED_CALLS, CallFormat, CallParser
from modelyard.runtimes.transformer.llama import load
from tests.fixtures.chat import (
    END,
    TOOL_CALL,
    TOOL_CALLS,
    as_format,
    as_tool,
    chat_request,
    write_tiny_chat,
)
from tests.fixtures.chat_templates import PLAIN, WITH_TOOLS
from tests.fixtures.completions import complete, start

TOOLS = [as_tool("weather", city={"type": "string", "maxLength": 4}), as_tool("weather_now")]
FORMATS = {
    "plain": TAGGED_CALLS,
    "qwen": TAGGED_CALLS,
    "llama": CallFormat('{"name": "', '", "parameters": ', "}", None, '{"name": "'),
    "mistral": CallFormat(
        '[TOOL_CALLS] [{"name": "',
        '", "arguments": ',
        ', "id": "000000000"}]',
        ', "id": "000000000"}, {"name": "',
        "[TOOL_CALLS]",
    ),
}


@pytest.fixture(scope="module", params=FORMATS)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family, tmp_path_factory):
    folder = write_tiny_chat(tmp_path_factory.mktemp(family), WITH_TOOLS.get(family, PLAIN))
    with closing(load(folder, LoadOptions(max_batch_size=8, precision="int8"))) as runtime:
        yield runtime


def assert_valid_calls(result, tools=TOOLS):
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    assert result.finish_reason == "tool_calls"
    assert [call.number for call in result.tool_calls] == list(range(len(result.tool_calls) or 1))
    for call in result.tool_calls:
        closed = schemas[call.name] | {"additionalProperties": False}
        jsonschema.validate(json.loads(call.arguments), closed)


def test_the_form_of_a_call_is_found_in_the_template(model, family):
    assert model.chat.call_format == FORMATS[family]


def test_a_required_call_names_a_tool_and_fits_its_schema(model, family):
    asked = {"tools": TOOLS, "tool_choice": "required", "logit_bias": {END: 2}, "temperature": 3}
    results = complete(model, *(chat_request(seed=seed, **asked) for seed in range(16)))
    for result in results:
        assert result.text == ""
        assert_valid_calls(result)
    assert len({call.name for result in results for call in result.tool_calls}) == 2
    assert (max(len(result.tool_calls) for result in results) > 1) == (family != "llama")


def test_a_named_function_is_called_once(model):
    chosen = {"type": "function", "function": {"name": "weather"}}
    asked = {"tools": TOOLS, "tool_choice": chosen, "logit_bias": {END: -100}}
    [result] = complete(model, chat_request(**asked))
    assert [call.name for call in result.tool_calls] == ["weather"]
    assert_valid_calls(result)


def test_left_to_choose_a_model_may_write_words_and_then_a_call(model, family):
    [words] = complete(model, chat_request(tools=TOOLS, logit_bias={END: 100}))
    assert (words.finish_reason, words.tool_calls) == ("stop", ())

    spell = model._tokenizer.encode_as_written
    opened = tuple(spell("Sure. " * FORMATS[family].is_tagged + FORMATS[family].trigger))
    request = chat_request(tools=TOOLS, parallel_tool_calls=False)
    [rest] = complete(model, replace(request, already_generated=opened))
    assert rest.text == ""
    assert len(rest.tool_calls) == 1
    assert_valid_calls(rest)


def test_json_within_prose_is_no_call(model):
    prose = tuple(model._tokenizer.encode_as_written('Here is one: {"name": "Ann"}'))
    request = chat_request(tools=TOOLS, logit_bias={END: 100})
    [rest] = complete(model, replace(request, already_generated=prose))
    assert (rest.finish_reason, rest.tool_calls) == ("stop", ())


def test_a_stream_that_is_cut_anywhere_gives_each_part_of_a_call_once(model):
    request = chat_request(tools=TOOLS[:1], tool_choice="required", parallel_tool_calls=False)
    [stream] = start(model, request)
    pieces = [stream.next()]
    while not pieces[-1].finish_reason:
        pieces.append(stream.next())
    [whole] = Piece.join(pieces).tool_calls
    for cut in range(1, len(pieces) + 1, 3):
        sent = Piece.join(pieces[:cut]).token_ids
        [rest] = complete(model, replace(request, already_generated=sent))
        parts = [call for piece in (*pieces[:cut], rest) for call in piece.tool_calls]
        assert sum(bool(part.id) for part in parts) == 1
        assert join_calls(parts)[0][2:] == whole[2:]


def test_with_a_response_format_it_answers_in_that_or_calls(model, family):
    schema = {"const": "use <tool_call> or [TOOL_CALLS]"}
    asked = {"tools": TOOLS, "response_format": as_format(schema), "parallel_tool_calls": False}
    if family == "llama":
        with pytest.raises(InvalidRequest, match="cannot be combined with tools"):
            model.prepare(chat_request(**asked), print)
        return
    [quote] = model._tokenizer.encode_as_written('"')
    answer, call = complete(
        model,
        chat_request(logit_bias={quote: 100}, **asked),
        chat_request(logit_bias={quote: -100, TOOL_CALL: 9, TOOL_CALLS: 9}, **asked),
    )
    assert (json.loads(answer.text), answer.tool_calls) == (schema["const"], ())
    assert_valid_calls(call)


def test_tools_calls_and_results_all_reach_the_prompt(model):
    called = {"id": "1", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
    messages = [
        {"role": "user", "content": "Cold?"},
        {"role": "assistant", "content": None, "tool_calls": [called]},
        {"role": "tool", "tool_call_id": "1", "content": "Minus nine"},
    ]
    job = model.prepare(chat_request(messages=messages, tools=TOOLS), print)
    prompt, form = model._tokenizer.decode(job.sequence.prompt), model.chat.call_format
    assert f'{form.opening}weather{form.middle}{{"city": "Oslo"}}' in prompt
    assert "weather_now" in prompt
    assert "Minus nine" in prompt


def test_tool_choice_none_leaves_the_tools_out(runtime):
    without, none = (
        chat_request(max_tokens=9),
        chat_request(max_tokens=9, tools=TOOLS, tool_choice="none"),
    )
    assert complete(runtime, none) == complete(runtime, without)


def test_a_tool_whose_schema_cannot_be_enforced_is_named(runtime):
    odd = as_tool("odd", items={"type": "array", "uniqueItems": True})
    with pytest.raises(InvalidRequest, match=r"tools: 'odd': .*uniqueItems"):
        runtime.prepare(chat_request(tools=[*TOOLS, odd]), print)


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_the_parser_is_not_misled_by_what_a_string_holds(size):
    form, first = TAGGED_CALLS, json.dumps({"a": {"b": 'x\\"}' + TAGGED_CALLS.separator + "\\"}})
    text = f"A <tool {form.opening}f{form.middle}{first}{form.separator}g{form.middle}{{}}"
    parser = CallParser(form)
    read = [parser.push(text[at : at + size], False) for at in range(0, len(text), size)]
    assert "".join(content for content, _ in read) == "A <tool "
    calls = join_calls([call for _, calls in read for call in calls])
    assert [(call.name, call.arguments) for call in calls] == [("f", first), ("g", "{}")]
