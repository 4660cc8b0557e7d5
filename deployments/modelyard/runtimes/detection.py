"""Which `type` of model a source is, from its files alone."""

from pathlib import Path

from modelyard.core.errors import LoadError
from modelyard.runtimes.architectures import type_in_config
from modelyard.runtimes.registry import RUNTIMES, call_hook, hugging_face_types
from modelyard.sources.formats import has_transformers_weights, refuse_unserved


def detect_type(path: Path, shown: str | None = None) -> str:
    """`shown` names the source in messages, where `path` is a copy in the cache."""
    try:
        refuse_unserved(path, shown)
    except LoadError:
        for name, entry in RUNTIMES.items():
            if entry.runs_code and entry.detect and call_hook(entry.detect, path):
                return name
        raise
    config = path / "config.json"
    is_hugging_face = config.exists() and has_transformers_weights(path)
    for name, entry in RUNTIMES.items():
        if entry.model_types and is_hugging_face:
            return type_in_config(config)
        if entry.detect and call_hook(entry.detect, path):
            return name
    if config.exists():
        raise LoadError(
            f"{path} has a config.json, but no weights in safetensors or pytorch_model.bin",
            "transformers' save_pretrained converts older ones.",
        )
    known = (
        "Name a SavedModel, a .keras, .h5, .onnx or .tflite file, an MXNet or T5X checkpoint, a "
        "Python file with a class Model, or a Hugging Face folder with a model of one of these "
        f"types: {', '.join(hugging_face_types())}."
    )
    if path.is_file():
        raise LoadError(f"{path} is not a model by itself. Is its folder?", known)
    raise LoadError(f"{path} holds no model of a known type", known)
