"""Random weights write nonsense, so only the grammar can make these answers valid."""

import json
import threading
from contextlib import closing
from dataclasses import replace

import jsonschema
import pytest

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InvalidRequest
from modelyard.generation.grammar import TokenMasks
from modelyard.runtimes.transformer.llama import load
from tests.fixtures.chat import END, START, as_format, chat_request
from tests.fixtures.completions import check_resumes_at_every_cut, complete, start
from tests.fixtures.whole_steps import as_on_an_accelerator

WORD = {"type": "string", "minLength": 2, "maxLength": 4}
PERSON = {
    "type": "object",
    "properties": {"name": WORD, "age": {"type": "integer", "minimum": 18, "maximum": 99}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
SCHEMAS = {
    "object": PERSON,
    "references": {
        "$defs": {"person": PERSON},
        **{"type": "array", "items": {"$ref": "#/$defs/person"}, "minItems": 1, "maxItems": 2},
    },
    "choices": {"anyOf": [{"enum": ["é😀", 'a"\n', 1.5]}, {"type": "null"}]},
    "pattern": {"type": "string", "pattern": r"^[A-F]{2}-\d{3}$"},
    "format": {"type": "string", "format": "date"},
    "multiples": {"type": "integer", "multipleOf": 7, "exclusiveMinimum": 7, "maximum": 70},
    "a special token's text": {"const": "<turn><tool_call>"},
    "its own settings": PERSON | {"x-guidance": {"item_separator": ";", "lenient": True}},
}


def under(schema, **fields):
    return chat_request(response_format=as_format(schema), **fields)


def assert_valid(result, schema):
    assert result.finish_reason == "stop"
    jsonschema.validate(json.loads(result.text), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_finished_answer_validates(runtime, name):
    requests = [under(SCHEMAS[name], seed=seed, temperature=seed / 4) for seed in range(12)]
    for result in complete(runtime, *requests):
        assert_valid(result, SCHEMAS[name])


def test_json_object_gives_an_object(runtime, folder):
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    brief = {vocabulary['"']: 9, vocabulary["}"]: 9}
    asked = {"response_format": {"type": "json_object"}, "logit_bias": brief}
    results = complete(runtime, *(chat_request(seed=seed, **asked) for seed in range(8)))
    for result in results:
        assert_valid(result, {"type": "object"})


@pytest.mark.parametrize("whole", [False, True], ids=["by layer", "whole steps"])
def test_xla_follows_masks_and_biases_and_leaves_the_neighbours_alone(folder, whole):
    with as_on_an_accelerator(whole):
        runtime = load(folder, LoadOptions(max_batch_size=3, precision="float32"))
    free = chat_request(max_tokens=20, ignore_eos=True)
    biased = chat_request(max_tokens=3, logit_bias={"70": 100, "71": -100})
    with closing(runtime):
        held, steered, beside = complete(runtime, under(PERSON, top_p=0.9), biased, free)
        assert_valid(held, PERSON)
        assert steered.token_ids == (70, 70, 70)
        assert [beside] == complete(runtime, free)


def test_no_bias_or_penalty_outweighs_the_grammar(runtime):
    against = {"logit_bias": {END: 100, START: 100, 263: 100}, "repetition_penalty": 100}
    assert_valid(*complete(runtime, under(PERSON, temperature=100, **against)), PERSON)


def test_an_answer_that_is_cut_short_says_so(runtime):
    [result] = complete(runtime, under(PERSON, max_tokens=5))
    assert (result.text, result.finish_reason) == ('{"nam', "length")


def test_another_replica_goes_on_under_the_schema(runtime):
    check_resumes_at_every_cut(runtime, under(PERSON))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"not": {"type": "null"}, "x-guidance": {"lenient": True}}, "not"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "string", "format": "colour"}, "colour"),
        ({"type": "string", "minLength": 5, "maxLength": 2}, "minLength"),
        ({"type": "array", "items": {"minProperties": 2}}, "minProperties"),
        ({"$ref": "#/nothing"}, "/nothing"),
        ({"type": "strin"}, "strin"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_with_the_cause(runtime, schema, cause):
    with pytest.raises(InvalidRequest, match=f"^response_format: .* enforced: .*{cause}"):
        runtime.prepare(under(schema), print)


def test_a_named_key_cannot_come_again_in_disguise(runtime, folder):
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    request = under({"type": "object", "properties": {"a": {"type": "integer"}}})

    def resume(text):
        tokens = tuple(vocabulary[letter] for letter in text)
        return runtime.prepare(replace(request, already_generated=tokens), print)

    assert resume('{"a":1,"b":"x"')
    with pytest.raises(InvalidRequest):
        resume('{"a":1,"\\u0061":"x"')


@pytest.mark.parametrize("field", [{"stop": "}"}, {"ignore_eos": True}, {"num_beams": 2}])
def test_what_could_break_the_answer_is_refused(runtime, field):
    with pytest.raises(InvalidRequest, match=f"{next(iter(field))}: cannot be combined"):
        runtime.prepare(under(PERSON, **field), print)


def test_a_stuck_grammar_stalls_no_other_stream(runtime, monkeypatch):
    compute, is_stuck, may_go_on = TokenMasks._compute, threading.Event(), threading.Event()

    def compute_slowly(masks, tokens):
        if tokens and masks._sequence.request.seed == 1:
            is_stuck.set()
            may_go_on.wait(120)
        compute(masks, tokens)

    monkeypatch.setattr(TokenMasks, "_compute", compute_slowly)
    [stuck] = start(runtime, under(PERSON, seed=1))
    try:
        assert is_stuck.wait(60)
        held, free = complete(runtime, under(PERSON), chat_request(max_tokens=30, ignore_eos=True))
        assert stuck.outcomes.qsize() == 1
    finally:
        may_go_on.set()
    assert len(free.token_ids) == 30
    assert_valid(held, PERSON)
    assert_valid(stuck.rest(), PERSON)


def test_a_grammar_that_fails_midway_fails_its_own_request_alone(runtime, monkeypatch):
    compute = TokenMasks._compute

    def break_one(masks, tokens):
        compute(masks, [START] if tokens and masks._sequence.request.seed == 1 else tokens)

    monkeypatch.setattr(TokenMasks, "_compute", break_one)
    broken, sound = start(runtime, under(PERSON, seed=1), under(PERSON))
    with pytest.raises(InvalidRequest, match="cannot be enforced"):
        broken.rest()
    assert_valid(sound.rest(), PERSON)
