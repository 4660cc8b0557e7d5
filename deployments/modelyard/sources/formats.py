"""Recognises, by their files' names, model formats that no runtime reads, or not the one named."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from modelyard.core.errors import LoadError
from modelyard.sources.model_files import FILE_FORMATS, KERAS, KERAS_PARTS, FileFormat

# A gzipped tar has no index, so listing it means unpacking it.
_LARGEST_TAR_LISTED = 256 << 20
_FOLDER_DEPTH = 2
_SERVED = (
    *("saved_model.pb", "saved_model.pbtxt", "*.tflite", "*.params", "*-symbol.json"),
    *("model*.safetensors", "checkpoint_*/checkpoint"),
)
_FIRST_BYTES = {b"\x89HDF\r\n": ".h5", b"GGUF": ".gguf"}
_FROM_ORIGINAL = "Export the model that it was made from as ONNX, a SavedModel or a .tflite file."


class _Format(NamedTuple):
    name: str
    patterns: tuple[str, ...]
    remedy: str


# The first that matches is named, so the particular come before the general.
_UNSERVED = (
    _Format(
        "a PEFT adapter without its base model",
        ("adapter_model.*",),
        "Merge it with peft's `merge_and_unload()`, then call `save_pretrained(DIR)`.",
    ),
    _Format(
        "a transformers checkpoint's weights without its config.json",
        ("pytorch_model*.bin",),
        "Name the folder that holds both, as `save_pretrained(DIR)` writes it.",
    ),
    _Format(
        "a transformers checkpoint in an older format, with no weights in safetensors",
        ("tf_model*.h5", "flax_model*.msgpack"),
        "Load it with transformers, then call `save_pretrained(DIR)`, which writes them.",
    ),
    _Format(
        "a Keras model's weights without its architecture",
        ("*.weights.h5",),
        "Build the model, call `load_weights`, then `model.save('model.keras')`.",
    ),
    _Format(
        "a model in ONNX Runtime's own format",
        ("*.ort",),
        "Use the .onnx file that it was converted from.",
    ),
    _Format(
        "a PyTorch model",
        ("*.pt", "*.pth", "*.pt2", "*.ckpt", "data.pkl"),
        "Use `torch.onnx.export` and `type: onnx`, or load it in a `type: python` model.",
    ),
    _Format(
        "a GGUF model",
        ("*.gguf",),
        "Use the Hugging Face checkpoint that it was converted from.",
    ),
    _Format(
        "a TensorFlow checkpoint, which has weights but no serving graph",
        ("*.data-00000-of-*", "*.ckpt*.index"),
        "Restore it with the model's code, then call `tf.saved_model.save`.",
    ),
    _Format(
        "a frozen TensorFlow graph",
        ("*.pb",),
        "Convert it with `tf.compat.v1.lite.TFLiteConverter.from_frozen_graph`.",
    ),
    _Format("a TensorFlow.js model", ("group*-shard*",), _FROM_ORIGINAL),
    _Format("a Core ML model", ("*.mlmodel", "*.mlpackage", "*.mlmodelc"), _FROM_ORIGINAL),
    _Format("a TensorRT engine", ("*.engine", "*.plan", "*.trt"), _FROM_ORIGINAL),
    _Format("an OpenVINO model", ("openvino*.xml",), _FROM_ORIGINAL),
    _Format("a PaddlePaddle model", ("*.pdmodel", "*.pdiparams"), _FROM_ORIGINAL),
    _Format("a Caffe model", ("*.caffemodel",), _FROM_ORIGINAL),
    _Format(
        "a Python pickle, such as scikit-learn's",
        ("*.pkl", "*.pickle", "*.joblib"),
        "Convert it with skl2onnx for `type: onnx`, or load it in a `type: python` model.",
    ),
)


def has_transformers_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin"))


def refuse_unserved_names(
    shown: str, names: Collection[str], formats: Collection[FileFormat] = FILE_FORMATS
) -> None:
    """Raise `LoadError` if these files hold a known format, and nothing that may be served.

    Of the formats of one file, only `formats` may be.
    """
    held = [one for one in FILE_FORMATS if one.among(names)]
    if all(_holds(names, part) for part in KERAS_PARTS):
        held.append(KERAS)
    if _holds_checkpoint(names) or any(one in formats for one in held):
        return
    if held:
        raise LoadError(f"{shown} is {held[0].name}, which this type does not run", held[0].remedy)
    for known in _UNSERVED:
        if _holds(names, *known.patterns):
            raise LoadError(f"{shown} is {known.name}. That format is not served", known.remedy)


def refuse_unserved(
    path: Path, shown: str | None = None, formats: Collection[FileFormat] = FILE_FORMATS
) -> None:
    """The same for a local file, folder or archive. Nothing is unpacked."""
    with suppress(OSError):  # Loading it gives the better message.
        names = list(_in_folder(path)) if path.is_dir() else _in_file(path)
        refuse_unserved_names(shown or str(path), names, formats)


def holds_checkpoint(folder: Path) -> bool:
    """Whether it has a model that is served, other than an ONNX or Keras file."""
    return _holds_checkpoint(list(_in_folder(folder)))


def _holds_checkpoint(names: Collection[str]) -> bool:
    holds = partial(_holds, names)
    # T5X and TensorFlow both write a file named `checkpoint`.
    is_t5x = holds("checkpoint") and not holds("*.index")
    has_weights = holds("pytorch_model*.bin") or (holds("*.safetensors") and not holds("adapter_*"))
    return is_t5x or (holds("config.json") and has_weights) or holds(*_SERVED)


def _holds(names: Collection[str], *patterns: str) -> bool:
    paths = (PurePosixPath(name.lower()) for name in names)
    return any(any(map(path.match, patterns)) for path in paths if not path.name.startswith("."))


def _in_folder(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        inside = Path(parent).relative_to(folder)
        yield from (str(inside / name) for name in names)
        if len(inside.parts) >= _FOLDER_DEPTH:
            folders.clear()


def _in_file(file: Path) -> list[str]:
    if not file.is_file():  # Opening a pipe would block.
        return []
    with file.open("rb") as opened:
        head = opened.read(8)
    if head[4:] == b"TFL3":
        return []
    if suffix := next((s for start, s in _FIRST_BYTES.items() if head.startswith(start)), None):
        return [file.name if file.suffix == suffix else f"model{suffix}"]
    with suppress(zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        if head.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(file) as zipped:
                return [file.name, *zipped.namelist()]
        if file.stat().st_size <= _LARGEST_TAR_LISTED:
            with tarfile.open(file) as packed:
                return [file.name, *packed.getnames()]
    return [file.name]
