"""Which of a request's settings cannot be combined."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from modelyard.core.generation import GenerationRequest

Fields = Mapping[str, Any]
"""A request's, by their names in `GenerationRequest` or in the API."""

RULED_OUT = {
    "num_beams": (
        *("temperature", "top_p", "top_k", "stop", "presence_penalty", "frequency_penalty"),
        *("repetition_penalty", "already_generated", "logit_bias"),
    ),
    "response_format": ("stop", "echo", "ignore_eos", "num_beams"),
    "tools": ("echo", "ignore_eos", "num_beams"),
}
"""For each setting, those that it would ignore, or that would break it."""
_NEUTRAL = {
    "temperature": (0, 1),
    "top_p": (1,),
    "top_k": (0, -1),
    "repetition_penalty": (1,),
    "num_beams": (1,),
}


def given_fields(request: GenerationRequest, unset: frozenset[str] = frozenset()) -> Fields:
    names = (field.name for field in fields(request) if field.name not in unset)
    tools = getattr(request.prompt, "functions", ())
    return {name: getattr(request, name) for name in names} | {"tools": tools}


def asks_for(given: Fields, name: str) -> bool:
    value = given.get(name)
    if name in _NEUTRAL:
        return value is not None and value not in _NEUTRAL[name]
    if name == "response_format" and given.get("json_schema"):
        return True
    return bool(value) and getattr(value, "type", None) != "text"


def first_rival(given: Fields, name: str) -> str | None:
    """Of the settings that are asked for, the first that `name` rules out."""
    return next((rival for rival in RULED_OUT[name] if asks_for(given, rival)), None)
