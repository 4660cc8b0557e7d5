"""From a config's rotary settings, scaled or not, to the frequencies that they stand for."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from modelyard.core.errors import LoadError, excerpt
from modelyard.core.tensors import Tensor

Settings = dict[str, Any]
"""transformers' `rope_parameters`, into which it also moves `rope_scaling` and `rope_theta`."""

_ORIGINAL_CONTEXT = "original_max_position_embeddings"
_NUMBERS = (
    *("rope_theta", "factor", _ORIGINAL_CONTEXT, "low_freq_factor", "high_freq_factor"),
    *("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim"),
)
# YaRN's first checkpoints have `finetuned`, which only its dynamic form reads.
_OTHERS = ("rope_type", "type", "partial_rotary_factor", "truncate", "finetuned")
_REMEDY = "Correct the rotary settings in config.json, or choose another checkpoint."


class Rotation(NamedTuple):
    frequencies: Tensor
    magnitude: float = 1
    """What queries and keys are both multiplied by."""


def read_rotation(saved: Settings, channels: int, context: int) -> Rotation:
    settings = {key: value for key, value in saved.items() if value is not None}
    settings["truncate"] = saved.get("truncate", True)
    kind = settings.get("rope_type", "default")
    if kind not in _SCALINGS:
        raise LoadError(
            f"rope_type {excerpt(kind)} is not supported",
            f"Use a checkpoint with one of: {', '.join(_SCALINGS)}.",
        )
    for key, value in settings.items():
        if key not in (*_NUMBERS, *_OTHERS) or (key == "partial_rotary_factor" and value != 1):
            raise LoadError(f"The rotary setting {key} {excerpt(value)} is not supported", _REMEDY)
        if key in _NUMBERS and not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise LoadError(f"{key} is {excerpt(value)}, not a positive number", _REMEDY)
    try:
        with np.errstate(divide="raise", invalid="raise"):
            exponents = np.arange(0, channels, 2, dtype=np.float32) / channels
            plain = 1 / np.float32(settings["rope_theta"]) ** exponents
            return _SCALINGS[kind](plain, settings, context)
    except KeyError as error:
        raise LoadError(f"rope_type {kind!r} needs {error}", _REMEDY) from None
    except (ArithmeticError, ValueError):
        raise LoadError(f"The settings of rope_type {kind!r} are out of range", _REMEDY) from None


def _unscaled(plain: Tensor, settings: Settings, context: int) -> Rotation:
    return Rotation(plain)


def _linear(plain: Tensor, settings: Settings, context: int) -> Rotation:
    return Rotation(plain / settings["factor"])


def _llama3(plain: Tensor, settings: Settings, context: int) -> Rotation:
    """Slows the channels that made few turns over the context of pretraining."""
    turns = plain * (settings[_ORIGINAL_CONTEXT] / math.tau)
    few, many = settings["low_freq_factor"], settings["high_freq_factor"]
    # Where the two are equal, the ramp is a step.
    slowed = (many - turns) / (many - few) if many > few else np.float32(turns < few)
    return Rotation(_blend(plain, settings["factor"], slowed))


def _yarn(plain: Tensor, settings: Settings, context: int) -> Rotation:
    """Peng and others, "YaRN: efficient context window extension of large language models"."""
    original, pairs = settings[_ORIGINAL_CONTEXT], len(plain)
    factor = settings.get("factor", context / original)

    def pair_that_makes(turns: float) -> float:
        return pairs * math.log(original / (turns * math.tau), settings["rope_theta"])

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first = pair_that_makes(settings.get("beta_fast") or 32)
    last = pair_that_makes(settings.get("beta_slow") or 1)
    if settings["truncate"]:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    slowed = (np.arange(pairs, dtype=np.float32) - first) / (last - first or 0.001)

    above, below = settings.get("mscale"), settings.get("mscale_all_dim")
    usual = magnitude(above) / magnitude(below) if above and below else magnitude(1)
    return Rotation(_blend(plain, factor, slowed), settings.get("attention_factor", usual))


def _blend(plain: Tensor, factor: float, slowed: Any) -> Any:
    """Each frequency is kept where `slowed` is 0 or less, and divided where it is 1 or more."""
    share = slowed.clip(0, 1)
    return plain / factor * share + plain * (1 - share)


_SCALINGS: dict[str, Callable[[Tensor, Settings, int], Rotation]] = {
    "default": _unscaled,
    "linear": _linear,
    # It departs from the default only past max_position_embeddings, where no request may go.
    "dynamic": _unscaled,
    "llama3": _llama3,
    "yarn": _yarn,
}
