"""A model's defaults give way to what a request asks for, where the two cannot be combined."""

from typing import Any

from modelyard.generation.conflicts import RULED_OUT, Fields, asks_for, first_rival


def usable_defaults(defaults: Fields, given: Fields) -> dict[str, Any]:
    dropped = set(given).union(*(RULED_OUT[name] for name in RULED_OUT if asks_for(given, name)))
    rules_out_beams = "num_beams" in dropped or first_rival(given, "num_beams")
    if rules_out_beams and not asks_for(given, "num_beams"):
        dropped.update(("num_beams", "length_penalty"))
    return {name: value for name, value in defaults.items() if name not in dropped}


def conflict_among(defaults: Fields) -> str | None:
    """Why a request that gives nothing would be refused."""
    if defaults.get("length_penalty", 1) != 1 and not asks_for(defaults, "num_beams"):
        return "length_penalty applies only when num_beams is 2 or more"
    for name in RULED_OUT:
        if asks_for(defaults, name) and (rival := first_rival(defaults, name)):
            return f"{rival} cannot be combined with {name}"
    return None
