"""Which `type` of model a source is, from its files alone."""

import json
from pathlib import Path

from modelyard.core.errors import LoadError, excerpt, summarize
from modelyard.runtimes.tflite.model_file import IDENTIFIER, find_files

_KNOWN = (
    "Name a SavedModel, a .tflite file, an MXNet or T5X checkpoint, or a Hugging Face folder "
    "with a GPT-2, T5 or BERT-like model."
)
_ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta", "mpnet")


def detect_type(path: Path) -> str:
    def holds(*patterns: str) -> bool:
        return any(any(path.glob(pattern)) for pattern in patterns)

    if path.is_file():
        return _type_of_file(path)
    if holds("saved_model.pb", "saved_model.pbtxt"):
        return "tensorflow"
    if holds("config.json") and holds("*.safetensors"):
        return _type_in_config(path / "config.json")
    if find_files(path):
        return "tflite"
    if holds("*.params", "*/*.params", "*-symbol.json"):
        return "mxnet"
    if holds("checkpoint", "checkpoint_*"):
        return "t5"
    if holds("config.json"):
        raise LoadError(
            f"{path} has a config.json, but no weights in safetensors",
            "transformers' save_pretrained converts older ones.",
        )
    raise LoadError(f"{path} holds no model of a known type", _KNOWN)


def _type_of_file(file: Path) -> str:
    with file.open("rb") as opened:
        if file.suffix == ".tflite" or opened.read(8)[4:] == IDENTIFIER:
            return "tflite"
    if file.suffix == ".params" or file.name.endswith("-symbol.json"):
        return "mxnet"
    if "checkpoint" in file.name:
        return "t5"
    raise LoadError(f"{file} is not a model by itself. Is its folder?", _KNOWN)


def _type_in_config(file: Path) -> str:
    try:
        # BERT's first checkpoints are older than the key.
        kind = json.loads(file.read_bytes()).get("model_type", "bert")
    except (ValueError, AttributeError) as error:
        raise LoadError(f"Cannot read {file}: {summarize(error)}", "Mend the file.") from error
    if kind == "gpt2":
        return "gpt2"
    if kind == "t5":
        return "t5"
    if kind in _ENCODERS:
        return "bert"
    raise LoadError(f"config.json has model_type {excerpt(kind)}, which is not supported", _KNOWN)
