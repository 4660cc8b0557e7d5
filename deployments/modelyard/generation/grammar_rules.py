"""What a request's answer must look like, as a grammar in llguidance's dialect of Lark."""

import json
from collections.abc import Iterator
from typing import Any

from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.generation import Conversation, GenerationRequest
from modelyard.generation.tool_calls import CallFormat

_JSON_OPTIONS = {
    # Given free white space, a small model can write nothing else.
    "whitespace_flexible": False,
    "item_separator": ", ?",
    "key_separator": ": ?",
    # "\u0061" would pass for another key than "a", and escape its schema.
    "json_allowed_escapes": 'nrbtf\\"',
}
_COMBINERS = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}


def schemas_of(request: GenerationRequest) -> Iterator[tuple[str, str]]:
    """For each: how a message names it, and a rule's body."""
    if request.json_schema:
        yield _schema_rule("response_format", json.loads(request.json_schema))
    for name, text in request.prompt.functions if isinstance(request.prompt, Conversation) else ():
        yield _schema_rule(f"tools: {excerpt(name)}", _arguments_schema(name, json.loads(text)))


def grammar_for(request: GenerationRequest, form: CallFormat) -> str:
    bodies = [body for _, body in schemas_of(request)]
    rules = {"answer": bodies.pop(0)} if request.json_schema else {}
    talk = request.prompt
    if not isinstance(talk, Conversation) or not talk.functions:
        return f"start: {rules['answer']}"

    if talk.must_call:
        rules["start"] = f"{_literal(form.trigger)} calls"
    elif not request.json_schema:
        rules["start"] = "TEXT | preamble calls"
        rules |= {"preamble[lazy]": f"TEXT {_literal(form.trigger)}", "TEXT": r"/(.|\n)*/"}
    elif form.trigger.startswith(("{", "[{")):
        raise InvalidRequest(
            "response_format: cannot be combined with tools, since this model's calls are JSON too"
        )
    else:
        rules["start"] = f"answer | {_literal(form.trigger)} calls"
    more = f"({_literal(form.separator)} call)*" if form.separator and talk.parallel_calls else ""
    rest = _literal(form.opening.removeprefix(form.trigger))
    rules["calls"] = f"{rest} call {more} {_literal(form.closing)}"
    heads = (_literal(name + form.middle) for name, _ in talk.functions)
    rules["call"] = " | ".join(f"{head} arguments{n}" for n, head in enumerate(heads))
    rules |= {f"arguments{n}": body for n, body in enumerate(bodies)}
    return "\n".join(f"{name}: {body}" for name, body in rules.items())


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""


def _arguments_schema(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    """A function takes only the arguments that it names, unless its schema says otherwise."""
    if schema.get("type", "object") != "object":
        raise InvalidRequest(f"tools: {excerpt(name)}: its parameters should be of type object")
    named, required = schema.get("properties", {}), schema.get("required", [])
    is_whole = isinstance(named, dict) and isinstance(required, list) and not _COMBINERS & {*schema}
    if is_whole and all(isinstance(key, str) and key in named for key in required):
        schema = {"additionalProperties": False} | schema
    return schema | {"type": "object"}


def _schema_rule(field: str, schema: dict[str, Any]) -> tuple[str, str]:
    for part in _objects_in(schema):
        # A grammar cannot stop a key from coming twice, which would count for two.
        least, required = part.get("minProperties"), part.get("required")
        named = len(set(map(str, required))) if isinstance(required, list) else 0
        if isinstance(least, int | float) and least > max(named, 1):
            raise InvalidRequest(
                f"{field}: the schema cannot be enforced: minProperties is above the number of "
                "required properties"
            )
    return field, f"%json {json.dumps(schema | {'x-guidance': _JSON_OPTIONS})}"


def _objects_in(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _objects_in(item)
