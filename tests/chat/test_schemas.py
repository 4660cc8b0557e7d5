"""Random weights write nonsense, so only the grammar can make these answers valid."""

import json
import threading
from contextlib import closing
from dataclasses import replace

import jsonschema
import pytest

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InferenceFailed, InvalidRequest
from modelyard.generation import grammar_rules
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
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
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
    "just above 0": {"type": "number", "exclusiveMinimum": 0, "maximum": 0.5, "multipleOf": 0.25},
    "draft 4's bounds": {"type": "integer", "minimum": 1, "maximum": 2, "$schema": DRAFT_4}
    | {"exclusiveMinimum": True},
    "64 bits": {"type": "integer", "minimum": 2**53 - 1, "maximum": 2**63 - 1},
    "keywords as data": {"const": {"minProperties": 3}, "default": {"minProperties": 3}},
    "over 8 KB": {"enum": [f"choice {number}" for number in range(1000)]},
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


@pytest.mark.parametrize(
    "whole", [False, pytest.param(True, marks=pytest.mark.long)], ids=["by layer", "whole steps"]
)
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
        ({"const": 2**53 + 1}, "beyond"),
        ({"type": "integer", "minimum": 2**53 + 1}, "beyond"),
        ({"properties": {"const": {"enum": ["\x01x"]}}}, "control character"),
        ({"type": "string", "pattern": "(?=a)b"}, "look-around"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_with_the_cause(runtime, schema, cause):
    with pytest.raises(InvalidRequest, match=f"^response_format: .* enforced: .*{cause}"):
        runtime.prepare(under(schema), print)


def end_after(runtime, schema, text):
    """Raises `InvalidRequest` if the grammar does not allow that text."""
    tokens = tuple(runtime._tokenizer.encode(text))
    request = replace(
        under(schema, logit_bias={END: 100}, max_tokens=len(tokens) + 1), already_generated=tokens
    )
    return complete(runtime, request)[0].finish_reason


def test_a_named_key_cannot_come_again_in_disguise(runtime):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    assert end_after(runtime, schema, '{"a":1,"b":"x"}') == "stop"
    with pytest.raises(InvalidRequest):
        end_after(runtime, schema, '{"a":1,"\\u0061":"x"}')


@pytest.mark.parametrize(
    ("bounds", "bound", "within"),
    [
        ({"exclusiveMinimum": 0, "maximum": 0.5}, "0", "0.001"),
        ({"exclusiveMinimum": 1, "maximum": 1.5}, "1", "1.5"),
        ({"minimum": -1.5, "exclusiveMaximum": -1}, "-1", "-1.25"),
        ({"minimum": -0.5, "exclusiveMaximum": 0}, "-0", "-0.5"),
    ],
)
def test_an_exclusive_bound_is_itself_no_answer(runtime, bounds, bound, within):
    schema = {"type": "array", "items": {"type": "number", **bounds}}
    assert end_after(runtime, schema, f"[{within}]") == "stop"
    with pytest.raises(InvalidRequest):
        end_after(runtime, schema, f"[{bound}]")


def test_an_invalid_answer_that_the_grammar_lets_through_is_an_error(runtime, monkeypatch):
    monkeypatch.setattr(grammar_rules, "narrowed", dict)
    with pytest.raises(InferenceFailed, match="breaks const"):
        complete(runtime, under({"const": 2**53 + 1, "title": "Not narrowed"}))


def test_references_that_would_overflow_the_compilers_stack_are_refused(runtime):
    chain = {
        f"d{n}": {"type": "array", "items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(3000)
    }
    schema = {"$defs": chain | {"d3000": {"type": "null"}}, "$ref": "#/$defs/d0"}
    with pytest.raises(InvalidRequest, match="too deep"):
        runtime.prepare(under(schema), print)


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
