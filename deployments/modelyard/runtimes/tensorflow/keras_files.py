"""Reads a Keras file into a private copy, so that what was checked is what Keras loads."""

import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from modelyard.core.contracts import ignore_progress
from modelyard.core.errors import LoadError, excerpt
from modelyard.runtimes.tensorflow.files import is_hdf5
from modelyard.runtimes.tensorflow.keras_config import saved_objects
from modelyard.sources.archives import unpack
from modelyard.sources.model_files import KERAS_PARTS, refuse_lfs_pointer

_CONFIG, _METADATA, _WEIGHTS = KERAS_PARTS
_SAVE_AGAIN = "Save the whole model again, with `model.save('model.keras')`."
# Keras does not compress, so a file that claims far more than its size is not one of its own.
_MOST_EXPANSION, _ALWAYS_ALLOWED_BYTES = 100, 64 << 20
_LOOKUPS = ("TextVectorization", "StringLookup", "IntegerLookup")
# Keras 3 saves `activation=tf.nn.relu`, and then does not load it. It has the same functions.
_TF_ACTIVATIONS = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "swish": "silu"} | {
    name: name
    for name in (
        *("relu", "relu6", "leaky_relu", "elu", "selu", "gelu"),
        *("sigmoid", "tanh", "softplus", "softsign"),
    )
}


@dataclass(frozen=True)
class KerasFile:
    path: Path
    config: Any
    version: str
    """Of the Keras that wrote it."""


def copy_model(source: Path, scratch: Path) -> KerasFile:
    """`source` is an `.h5` or `.keras` file of any name, or the latter unpacked."""
    if source.is_file() and is_hdf5(source):
        return _read_hdf5(shutil.copyfile(source, scratch / "model.h5"), source.name)
    parts = scratch / "parts"
    if source.is_dir():
        parts.mkdir()
        for name in KERAS_PARTS:
            shutil.copyfile(source / name, parts / name)
        if (source / "assets").is_dir():
            shutil.copytree(source / "assets", parts / "assets")
    else:
        refuse_lfs_pointer(source)
        with zipfile.ZipFile(source) as archive:
            size = sum(member.file_size for member in archive.infolist())
        _check_expansion(size, source, source.name)
        parts = unpack(source, parts, size, ignore_progress)
    if missing := [name for name in KERAS_PARTS if not (parts / name).is_file()]:
        raise LoadError(f"{source.name} has no {missing[0]}", _SAVE_AGAIN)
    _check_datasets(parts / _WEIGHTS, source.name)
    config = json.loads((parts / _CONFIG).read_bytes(), object_hook=_for_inference)
    (parts / _CONFIG).write_text(json.dumps(config))
    version = json.loads((parts / _METADATA).read_bytes())["keras_version"]
    with zipfile.ZipFile(scratch / "model.keras", "w", strict_timestamps=False) as archive:
        for file in filter(Path.is_file, sorted(parts.rglob("*"))):
            archive.write(file, file.relative_to(parts))
    shutil.rmtree(parts)
    return KerasFile(scratch / "model.keras", config, version)


def _read_hdf5(file: Path, shown: str) -> KerasFile:
    _check_datasets(file, shown)
    with h5py.File(file, "r+") as saved:
        if "model_config" not in saved.attrs:
            raise LoadError(
                f"{shown} has no architecture: it holds only weights, or is not from Keras",
                f"Build the model and call `load_weights`. {_SAVE_AGAIN}",
            )
        config = json.loads(saved.attrs["model_config"], object_hook=_for_inference)
        saved.attrs["model_config"] = json.dumps(config)
        _check_weights_suffice(shown, config, _text(saved.attrs.get("backend")))
        return KerasFile(file, config, _text(saved.attrs.get("keras_version", "2")))


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _check_weights_suffice(shown: str, config: Any, backend: str) -> None:
    """Keras loads both of these without a word."""
    for layer in saved_objects(config):
        kind = str(layer["class_name"])
        if kind in _LOOKUPS and not layer["config"].get("vocabulary"):
            raise LoadError(
                f"{shown} has a {kind} layer, and .h5 does not keep the vocabulary that it learnt",
                _SAVE_AGAIN,
            )
        if backend == "theano" and "Conv" in kind:
            raise LoadError(
                f"{shown} was saved with Theano, which flips the kernels of a {excerpt(kind)}",
                "Load it in Keras 2.2 with TensorFlow, which flips them back, and save it again.",
            )


def _for_inference(saved: dict[str, Any]) -> dict[str, Any]:
    """Applied to each object of a config."""
    # A custom loss is no part of inference, and Keras would compile an inner model regardless.
    saved.pop("compile_config", None)
    if saved.get("class_name") == "GRU":  # The default changed after such files were written.
        saved["config"].setdefault("reset_after", False)
    if str(saved.get("module")).startswith("tensorflow.python.ops.") and (
        name := _TF_ACTIVATIONS.get(str(saved.get("config")))
    ):
        saved |= {"module": "keras.activations", "config": name, "registered_name": name}
    return saved


def _check_datasets(file: Path, shown: str) -> None:
    """HDF5 can take a weight from any file on the machine, and an answer would then show it."""
    with h5py.File(file, "r") as saved:
        links: list[tuple[str, Any]] = []
        saved.visititems_links(lambda name, link: links.append((name, link)))
        size = 0
        for name, link in links:
            item = saved[name] if isinstance(link, h5py.HardLink) else None
            is_data = isinstance(item, h5py.Dataset)
            if item is None or (is_data and (item.external or item.is_virtual)):
                raise LoadError(
                    f"In {shown}, {excerpt(name)} is a link to data elsewhere, which is not read",
                    _SAVE_AGAIN,
                )
            size += item.nbytes if is_data else 0
    _check_expansion(size, file, shown)


def _check_expansion(size: int, file: Path, shown: str) -> None:
    if size > max(_ALWAYS_ALLOWED_BYTES, _MOST_EXPANSION * file.stat().st_size):
        raise LoadError(f"{shown} claims to hold {size:,} bytes, far more than it has", _SAVE_AGAIN)
