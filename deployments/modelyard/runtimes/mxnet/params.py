"""Reads a `.params` file. Every length is checked against the file before it is used."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from modelyard.core.errors import LoadError
from modelyard.core.tensors import Tensor

DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")
"""By MXNet's type flag."""

_LIST_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_MAX_RANK = 32
_INDEX_ARRAYS = {0: 0, 1: 1, 2: 2}  # By storage type: dense, row-sparse, CSR.


@dataclass(frozen=True, slots=True)
class StoredArray:
    dtype: str
    shape: tuple[int, ...]
    offset: int | None
    """Where its values begin in the file; None for a sparse array."""


def index_params(path: Path) -> dict[str, StoredArray]:
    """The arrays by the graph's names for them, which have no `arg:` or `aux:`."""
    try:
        with path.open("rb") as file:
            return _Reader(file, path.stat().st_size).arrays()
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error


def read_array(path: Path, array: StoredArray) -> Tensor:
    """The values of a dense array that `index_params` listed."""
    assert array.offset is not None
    try:
        values = np.fromfile(path, array.dtype, math.prod(array.shape), offset=array.offset)
        return values.reshape(array.shape)
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> LoadError:
    return LoadError(
        f"{path.name} cannot be read as MXNet weights: {error}",
        "Copy it again, or save it with `save_checkpoint` or `export`.",
    )


class _Reader:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size

    def arrays(self) -> dict[str, StoredArray]:
        if self._file.read(15) == b"version https:/":
            raise ValueError("it is a Git LFS pointer; run `git lfs pull`")
        self._file.seek(0)
        magic, _, count = self._numbers("QQQ")
        if magic != _LIST_MAGIC:
            raise ValueError("it does not begin as a .params file does")
        arrays = [self._array() for _ in range(count)]
        if (named := self._number("Q")) != count:
            damaged = "its arrays and their names differ in number"
            raise ValueError(damaged if named else "its arrays have no names")
        names = [self._bytes(self._number("Q")).decode() for _ in arrays]
        return {
            name.removeprefix("arg:").removeprefix("aux:"): array
            for name, array in zip(names, arrays, strict=True)
        }

    def _array(self) -> StoredArray:
        magic = self._number("I")
        index_arrays = _INDEX_ARRAYS.get(self._number("i") if magic in (_V2, _V3) else 0)
        if index_arrays is None:
            raise ValueError("an array has an unknown storage type")
        stored_shape = self._shape() if index_arrays else None
        # The oldest format has no magic number, and begins with the rank.
        shape = self._shape() if magic in (_V1, _V2, _V3) else self._sizes(magic, "I")
        if not shape and magic != _V3:
            raise ValueError("an array was saved before it had a shape")
        self._numbers("ii")  # The device that it was saved from.
        dtype = self._dtype()
        indices = [(self._dtype(), self._shape()) for _ in range(index_arrays)]
        offset = self._file.tell()
        for part_dtype, part_shape in [(dtype, stored_shape or shape), *indices]:
            length = math.prod(part_shape) * np.dtype(part_dtype).itemsize
            self._require(length)
            self._file.seek(length, 1)
        return StoredArray(dtype, shape, None if index_arrays else offset)

    def _dtype(self) -> str:
        flag = self._number("I")
        if flag >= len(DTYPES):
            raise ValueError(f"an array has the unsupported element type {flag}")
        return DTYPES[flag]

    def _shape(self) -> tuple[int, ...]:
        return self._sizes(self._number("I"), "Q")

    def _sizes(self, rank: int, code: str) -> tuple[int, ...]:
        if rank > _MAX_RANK:
            raise ValueError(f"an array claims {rank} dimensions")
        return self._numbers(code * rank)

    def _number(self, code: str) -> int:
        return self._numbers(code)[0]

    def _numbers(self, codes: str) -> tuple[int, ...]:
        return struct.unpack(f"<{codes}", self._bytes(struct.calcsize(f"<{codes}")))

    def _bytes(self, length: int) -> bytes:
        self._require(length)
        return self._file.read(length)

    def _require(self, length: int) -> None:
        if length > self._size - self._file.tell():
            raise ValueError(f"it is cut short at {self._size} bytes")
