"""A model's defaults give way to what a request asks for, where the two cannot be combined."""

from collections.abc import Mapping
from typing import Any

from modelyard.generation.beams import NOT_WITH_BEAMS

Fields = Mapping[str, Any]
"""A request's, by their names in `GenerationRequest` or in the API."""

_SCHEMAS = ("response_format", "json_schema")
_NEUTRAL = {"temperature": (0, 1), "top_p": (1,), "top_k": (0, -1), "repetition_penalty": (1,)}


def usable_defaults(defaults: Fields, given: Fields) -> dict[str, Any]:
    dropped = set(given)
    if given.get("num_beams", 1) > 1:
        dropped.update(NOT_WITH_BEAMS)
    elif "num_beams" in given or _rival_of_beams(given):
        dropped.update(("num_beams", "length_penalty"))
    if any(_asks_for(given, name) for name in _SCHEMAS):
        dropped.update(("stop", "ignore_eos"))
    if _asks_for(given, "tools"):
        dropped.add("ignore_eos")
    return {name: value for name, value in defaults.items() if name not in dropped}


def conflict_among(defaults: Fields) -> str | None:
    """Why a request that gives nothing would be refused."""
    if defaults.get("num_beams", 1) > 1:
        rival = _rival_of_beams(defaults)
        return rival and f"{rival} cannot be combined with num_beams"
    if defaults.get("length_penalty", 1) != 1:
        return "length_penalty applies only when num_beams is 2 or more"
    for name in ("stop", "ignore_eos") if _asks_for(defaults, "response_format") else ():
        if _asks_for(defaults, name):
            return f"{name} cannot be combined with response_format"
    return None


def _rival_of_beams(fields: Fields) -> str | None:
    rivals = (*NOT_WITH_BEAMS, *_SCHEMAS, "tools")
    return next((name for name in rivals if _asks_for(fields, name)), None)


def _asks_for(fields: Fields, name: str) -> bool:
    value = fields.get(name)
    if name in _NEUTRAL:
        return value is not None and value not in _NEUTRAL[name]
    return bool(value) and getattr(value, "type", None) != "text"
