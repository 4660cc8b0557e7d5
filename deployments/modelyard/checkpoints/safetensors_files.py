"""Reads the weights of a Hugging Face folder, one tensor at a time.

They are in safetensors. A folder that has none may have PyTorch's older files instead.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which safetensors then reads)
import numpy as np
from safetensors import SafetensorError, safe_open

from modelyard.checkpoints.config_file import MISMATCH
from modelyard.checkpoints.pytorch_files import FETCH_AGAIN, SavedTensor, list_tensors
from modelyard.core.errors import LoadError, summarize
from modelyard.core.tensors import Tensor

_LFS_POINTER = b"version https://git-lfs"


class Checkpoint(Mapping[str, Tensor]):
    """Tensors by name, in the dtype they were saved in. Each lookup reads the file anew."""

    def __init__(self, files: Mapping[str, tuple[Path, str | SavedTensor]]) -> None:
        self._files = files  # name -> its file, and its name or place in that file
        self._required: set[str] = set()

    def __getitem__(self, name: str) -> Tensor:
        file, saved_name = self._files[name]
        if isinstance(saved_name, SavedTensor):
            return saved_name.read()
        try:
            with safe_open(file, framework="numpy") as opened:
                tensor: Tensor = opened.get_tensor(saved_name)
        except (SafetensorError, OSError, TypeError, AttributeError) as error:
            raise LoadError(
                f"Cannot read {name} from {file.name}: {summarize(error)}",
                "Save the checkpoint in float32, float16 or bfloat16.",
            ) from error
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def require(self, name: str, shape: tuple[int, ...]) -> Tensor:
        """The tensor, or a `LoadError` if it is absent or has another shape."""
        if name not in self:
            raise LoadError(f"The checkpoint has no tensor {name}", MISMATCH)
        tensor = self[name]
        if tensor.shape != shape:
            raise LoadError(
                f"{name} has shape {tensor.shape}; the config implies {shape}", MISMATCH
            )
        self._required.add(name)
        return tensor

    def require_tables(
        self, embedding: str, output: str, shape: tuple[int, ...], tied: bool
    ) -> tuple[Tensor, Tensor]:
        """Tied tables are saved under either name, or both. Two that differ are both used."""
        names = [embedding, output]
        if tied:
            names = [name for name in names if name in self] or names
        tables = [self.require(name, shape) for name in names]
        if tied and len(tables) == 2 and np.array_equal(tables[0], tables[1]):
            tables.pop()
        return tables[0], tables[-1]

    def unread(self) -> list[str]:
        """The names that `require` has not been asked for."""
        return sorted(self._files.keys() - self._required)


def read_checkpoint(folder: Path, strip_prefix: str = "") -> Checkpoint:
    """Open the weights or their shards. `strip_prefix` is taken off the names that have it."""
    files: dict[str, tuple[Path, str | SavedTensor]] = {}
    for file in _weight_files(folder):
        files |= {name.removeprefix(strip_prefix): (file, at) for name, at in _list(file).items()}
    return Checkpoint(files)


def _list(file: Path) -> Mapping[str, str | SavedTensor]:
    try:
        with file.open("rb") as opened:
            if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise LoadError(
                    f"Cannot read {file.name}: it is a Git LFS pointer, not the weights",
                    "Run `git lfs pull` in its folder.",
                )
        if file.suffix == ".bin":
            return list_tensors(file)
        with safe_open(file, framework="numpy") as tensors:
            return {name: name for name in tensors.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise LoadError(f"Cannot read {file.name}: {summarize(error)}", FETCH_AGAIN) from error


def _weight_files(folder: Path) -> list[Path]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            return _shards(index)
    raise LoadError(
        f"{folder} has no model.safetensors or pytorch_model.bin",
        "Name a Hugging Face model folder, as transformers' save_pretrained writes it.",
    )


def _shards(index: Path) -> list[Path]:
    try:
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
        return [index.parent / Path(shard).name for shard in sorted(shards)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LoadError(f"Cannot read {index.name}: {summarize(error)}", FETCH_AGAIN) from error
