"""A decoder's config.json, with transformers' defaults for what it leaves out."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelyard.core.errors import LoadError, excerpt, summarize
from modelyard.models.operations import ACTIVATIONS

MISMATCH = "Check that config.json and the weights belong to the same model."


def read_config_file(folder: Path, kinds: Mapping[Any, Sequence[str]], remedy: str) -> Any:
    """`kinds` has transformers' classes, each with the settings that are refused if turned on.

    A file without a `model_type` is of the first.
    """
    by_name = {kind.model_type: kind for kind in kinds}
    try:
        settings = json.loads((folder / "config.json").read_bytes())
        if (found := settings.get("model_type", next(iter(by_name)))) not in by_name:
            known = " or ".join(map(repr, by_name))
            raise LoadError(f"config.json has model_type {excerpt(found)}, not {known}", remedy)
        kind = by_name[found]
        for name in (*kinds[kind], "quantization_config"):
            if settings.get(name):
                raise LoadError(f"config.json sets {name}, which is not supported", remedy)
        return kind.from_dict(settings)
    except LoadError:
        raise
    except Exception as error:  # transformers' validation errors share no base class
        cause = summarize(error.__cause__ or error)  # Only the inner one names the setting.
        raise LoadError(f"Cannot read config.json: {cause}", remedy) from error


def require_activation(key: str, name: str) -> None:
    if name not in ACTIVATIONS:
        raise LoadError(
            f"{key} {excerpt(name)} is not supported",
            f"Use a checkpoint with one of: {', '.join(ACTIVATIONS)}.",
        )
