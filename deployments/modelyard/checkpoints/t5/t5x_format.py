"""Finds and reads T5X's native checkpoints: msgpack, whose arrays are inline or in TensorStore."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import msgpack
import numpy as np
import tensorstore

from modelyard.core.errors import LoadError, excerpt, summarize
from modelyard.core.tensors import Tensor

_STEP = re.compile(r"checkpoint_(\d+)")
_ORBAX_MARKS = ("_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt", "state")
_CONVERT = "Convert it to T5X's native format, or to Hugging Face safetensors."
_COPY_AGAIN = "Copy the whole checkpoint again."
NAME_ANOTHER = "Name a checkpoint of T5 1.0 or 1.1 whose layers are not scanned."
_CHUNKED = "__msgpack_chunked_array__"


def find_checkpoint(path: Path) -> Path:
    """The msgpack file, given itself, its step's folder, or a folder of steps (the last)."""
    if path.name.startswith("model.ckpt") or any(path.glob("model.ckpt*")):
        raise LoadError(f"{path} is a Mesh-TensorFlow checkpoint, which is not supported", _CONVERT)
    if path.is_file():
        return path
    if any((path / mark).exists() for mark in _ORBAX_MARKS):
        raise LoadError(f"{path} is an Orbax checkpoint, which is not supported", _CONVERT)
    if (path / "checkpoint").is_file():
        return path / "checkpoint"
    steps = {int(m[1]): step for step in path.glob("*") if (m := _STEP.fullmatch(step.name))}
    if not steps:
        raise LoadError(
            f"{path} has neither a config.json nor a finished T5X checkpoint",
            "Name a Hugging Face T5 folder, or a T5X checkpoint_STEP folder.",
        )
    return find_checkpoint(steps[max(steps)])


class NativeCheckpoint:
    """Arrays by their path below `optimizer`, such as `target/token_embedder/embedding`."""

    def __init__(self, file: Path) -> None:
        self._folder = file.parent
        try:
            tree = msgpack.unpackb(file.read_bytes())
            version, self._leaves = tree["version"], dict(_flatten(tree["optimizer"]))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise LoadError(
                f"{file.name} is not a T5X checkpoint, or is damaged ({summarize(error)})",
                _COPY_AGAIN,
            ) from error
        if version not in (2, 3):
            raise LoadError(
                f"T5X checkpoint version {excerpt(version)} is not supported, only 2 and 3",
                "Restore it with T5X and save it again.",
            )

    def __contains__(self, name: object) -> bool:
        return name in self._leaves

    def __iter__(self) -> Iterator[str]:
        return iter(self._leaves)

    def read(self, name: str) -> Tensor:
        if name not in self:
            raise LoadError(f"The T5X checkpoint has no array {name}", NAME_ANOTHER)
        try:
            array = self._array(self._leaves[name])
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise LoadError(f"Cannot read {name}: {summarize(error)}", _COPY_AGAIN) from error
        # Version 2 keeps bfloat16 as its bits.
        return array.view(ml_dtypes.bfloat16) if array.dtype == np.uint16 else array

    def _array(self, leaf: Any) -> Tensor:
        if isinstance(leaf, msgpack.ExtType):
            shape, dtype, data = msgpack.unpackb(leaf.data)
            return np.frombuffer(data, dtype).reshape(shape)
        if _CHUNKED in leaf:  # Flax splits an inline array of over 1 GiB
            chunks = [self._array(chunk) for chunk in _listed(leaf["chunks"])]
            return np.concatenate(chunks).reshape(_listed(leaf["shape"]))
        return self._stored(leaf)

    def _stored(self, saved: dict[str, Any]) -> Tensor:
        # The saved driver and path are not followed: an array is a folder beside the checkpoint.
        # TensorStore before 0.1.14 kept the path beside the store, not in it.
        folder = self._folder / Path(saved["kvstore"].get("path") or saved["path"]).name
        spec = {
            "driver": "zarr",
            "kvstore": {"driver": "file", "path": f"{folder.absolute()}/"},
            "fill_missing_data_reads": False,  # or a lost chunk would read as zeros
        }
        is_described = (folder / ".zarray").is_file()
        if not is_described:  # copying often leaves hidden files behind
            spec.update(dtype=saved["dtype"], metadata=saved["metadata"])
        store = tensorstore.open(spec, open=True, read=True, assume_metadata=not is_described)
        return np.asarray(store.result().read().result())


def _flatten(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and "kvstore" not in value and _CHUNKED not in value:
            yield from _flatten(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _listed(numbered: dict[str, Any]) -> list[Any]:
    return [numbered[str(index)] for index in range(len(numbered))]
