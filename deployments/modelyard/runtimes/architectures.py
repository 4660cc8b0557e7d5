"""Which `type` serves a Hugging Face checkpoint, from its config.json and with no framework."""

import json
from pathlib import Path

from modelyard.core.errors import LoadError, excerpt, summarize
from modelyard.runtimes.registry import RUNTIMES


def type_in_config(file: Path, default: str = "bert") -> str:
    """`default` is for a config without `model_type`: the first checkpoints are older than it."""
    try:
        kind = json.loads(file.read_bytes()).get("model_type", default)
    except (OSError, ValueError, AttributeError) as error:
        raise LoadError(f"Cannot read {file.name}: {summarize(error)}", "Mend the file.") from error
    for name, entry in RUNTIMES.items():
        if kind in entry.model_types:
            return name
    known = ", ".join(kind for entry in RUNTIMES.values() for kind in entry.model_types)
    raise LoadError(
        f"config.json has model_type {excerpt(kind)}, which is not supported",
        f"Choose a model of one of these: {known}. Or export it to ONNX, and set `type: onnx`.",
    )


def require_type(wanted: str, file: Path) -> None:
    """Refuse a config.json that a model of `type: wanted` could not load."""
    entry = RUNTIMES[wanted]
    if not entry.declares_formats:
        return
    found = type_in_config(file, next(iter(entry.model_types), "bert"))
    if found != wanted:
        raise LoadError(
            f"config.json describes a model of type {found}, not {wanted}", f"Set `type: {found}`."
        )
