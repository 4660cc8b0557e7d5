"""What a request's answer must look like, as a grammar in llguidance's dialect of Lark."""

import json
from typing import NamedTuple, Self

from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.generation import Conversation, GenerationRequest
from modelyard.generation.json_schemas import Schema, Unenforceable, narrowed, why_invalid
from modelyard.generation.tool_calls import CallFormat, CallParser

_JSON_OPTIONS = {
    # Given free white space, a small model can write nothing else.
    "whitespace_flexible": False,
    "item_separator": ", ?",
    "key_separator": ": ?",
    # "\u0061" would pass for another key than "a", and escape its schema.
    "json_allowed_escapes": 'nrbtf\\"',
}
_COMBINERS = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}
_ANY_TEXT = r"/(.|\n)*/"
_ANSWER = ""
"""Stands among the functions' names for the answer itself."""


class Demand(NamedTuple):
    """All of a request that decides its grammar."""

    json_schema: str | None
    functions: tuple[tuple[str, str], ...] = ()
    must_call: bool = False
    parallel_calls: bool = True

    @classmethod
    def of(cls, request: GenerationRequest) -> Self:
        if not isinstance(talk := request.prompt, Conversation):
            return cls(request.json_schema)
        return cls(request.json_schema, talk.functions, talk.must_call, talk.parallel_calls)


class Rules:
    def __init__(self, demand: Demand, form: CallFormat) -> None:
        self._demand, self._form, self._schemas = demand, form, dict[str, Schema]()
        own = [(_ANSWER, demand.json_schema)] if demand.json_schema else []
        for name, text in (*own, *demand.functions):
            try:
                schema = json.loads(text)
                self._schemas[name] = narrowed(_arguments_schema(schema) if name else schema)
            except (Unenforceable, RecursionError) as error:
                raise unenforceable(name, str(error)) from None

    def each_schema(self) -> dict[str, str]:
        """A grammar for each alone, by its function's name."""
        return {name: f"start: {self._json(name)}" for name in self._schemas}

    def grammar(self) -> str:
        demand, form = self._demand, self._form
        if not demand.functions:
            return f"start: {self._json(_ANSWER)}"
        rules, trigger = {}, _literal(form.trigger)
        if demand.must_call:
            rules["start"] = f"{trigger} calls"
        elif demand.json_schema and not form.is_tagged:
            raise InvalidRequest(
                "response_format: cannot be combined with tools, since this model's calls are JSON"
            )
        elif demand.json_schema:
            rules |= {"start": f"answer | {trigger} calls", "answer": self._json(_ANSWER)}
        elif form.is_tagged:
            rules |= {"start": "TEXT | preamble calls", "TEXT": _ANY_TEXT}
            rules["preamble[lazy]"] = f"TEXT {trigger}"
        else:
            rules["start"] = f"TEXT | {trigger} calls"
            rules["TEXT"] = f"{_ANY_TEXT} & ~({trigger} {_ANY_TEXT})"

        several = demand.parallel_calls and form.separator
        rest = _literal(form.opening.removeprefix(form.trigger))
        more = f"({_literal(several)} call)*" if several else ""
        rules["calls"] = f"{rest} call {more} {_literal(form.closing)}"
        names = [name for name, _ in demand.functions]
        heads = (_literal(name + form.middle) for name in names)
        rules["call"] = " | ".join(f"{head} arguments{n}" for n, head in enumerate(heads))
        rules |= {f"arguments{n}": self._json(name) for n, name in enumerate(names)}
        return "\n".join(f"{name}: {body}" for name, body in rules.items())

    def why_invalid(self, text: str) -> str | None:
        """Of a whole answer."""
        is_held = bool(self._demand.json_schema)
        if self._demand.functions and self._form.trigger in text:
            _, calls = CallParser(self._form, only_first=is_held).push(text, last=True)
            if calls:
                faults = (why_invalid(one.arguments, self._schemas[one.name]) for one in calls)
                return next(filter(None, faults), None)
        return why_invalid(text, self._schemas[_ANSWER]) if is_held else None

    def _json(self, name: str) -> str:
        return f"%json {json.dumps(self._schemas[name] | {'x-guidance': _JSON_OPTIONS})}"


def unenforceable(function: str, cause: str) -> InvalidRequest:
    field = f"tools: {excerpt(function)}" if function else "response_format"
    return InvalidRequest(f"{field}: the schema cannot be enforced: {cause}")


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""


def _arguments_schema(schema: Schema) -> Schema:
    """A function takes only the arguments that it names, unless its schema says otherwise."""
    if schema.get("type", "object") != "object":
        raise Unenforceable("a function's parameters should be of type object")
    named, required = schema.get("properties", {}), schema.get("required", [])
    is_whole = isinstance(named, dict) and isinstance(required, list) and not _COMBINERS & {*schema}
    if is_whole and all(isinstance(key, str) and key in named for key in required):
        schema = {"additionalProperties": False} | schema
    return schema | {"type": "object"}
