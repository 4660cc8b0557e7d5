"""Finds the tensors in a file that `torch.save` wrote, without PyTorch.

Since PyTorch 1.6 it is a zip of one pickle, and a member for each storage. Before, it was five
pickles and then the storages. In both, a tensor is a strided view of a storage.
"""

import math
import mmap
import struct
import zipfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from modelyard.checkpoints.pickles import ForbiddenName, as_dict, read_pickle
from modelyard.core.errors import LoadError, excerpt, summarize
from modelyard.core.tensors import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_ZIP_MEMBER = b"PK\x03\x04"
_ELEMENTS = {
    **{"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": ml_dtypes.bfloat16},
    **{"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"},
}
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError, RuntimeError),
    *(struct.error, zipfile.BadZipFile),
)
FETCH_AGAIN = "Download or copy the checkpoint again."
_SAVE_AGAIN = "If you trust the file, load it with transformers and call `save_pretrained(DIR)`."


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _View:
    """All but the shape are counted in elements."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        """From its first element to its last."""
        steps = ((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return 1 + sum(steps) if all(self.shape) else 0


class _Extent(NamedTuple):
    """In bytes."""

    start: int
    size: int


@dataclass(frozen=True)
class SavedTensor:
    file: Path
    stamp: tuple[int, ...]
    start: int
    view: _View

    def read(self) -> Tensor:
        view, dtype = self.view, self.view.storage.dtype
        try:
            with self.file.open("rb") as opened:
                opened.seek(self.start)
                data = np.fromfile(opened, np.uint8, view.span * dtype.itemsize)
            if _stamp(self.file) != self.stamp:
                raise ValueError("it changed while it was being read")
            # NumPy checks the view against the buffer.
            strides = [stride * dtype.itemsize for stride in view.strides]
            return np.asarray(np.ndarray(view.shape, dtype, data, strides=strides), order="C")
        except (OSError, ValueError) as error:
            raise LoadError(
                f"Cannot read {self.file.name}: {summarize(error)}", FETCH_AGAIN
            ) from error


def list_tensors(file: Path) -> dict[str, SavedTensor]:
    """Reads no tensor's values, but checks that they are all within the file."""
    stamp = _stamp(file)
    try:
        # Unlike a file's, a map's `read` does not allocate whatever length it is asked for.
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as data:
            saved, extents = _read_zip(opened, data) if data[:4] == _ZIP_MEMBER else _read_old(data)
            file_size = len(data)
        views = saved.items() if isinstance(saved, dict) else ()
        tensors = {}
        for name, view in views:
            if isinstance(name, str) and isinstance(view, _View):
                start = _locate(name, view, extents[view.storage.key], file_size)
                tensors[name] = SavedTensor(file, stamp, start, view)
    except ForbiddenName as error:
        raise LoadError(
            f"{file.name} names {excerpt(str(error))}, which is not a plain tensor, "
            "and pickled code is never run",
            _SAVE_AGAIN,
        ) from None
    except _DAMAGE as error:
        raise LoadError(
            f"Cannot read {file.name}: it is cut short, damaged or not PyTorch's "
            f"({summarize(error)})",
            FETCH_AGAIN,
        ) from error
    if not tensors:
        raise LoadError(f"{file.name} is not a state dict: it has no named tensors", _SAVE_AGAIN)
    return tensors


def _locate(name: str, view: _View, extent: _Extent, file_size: int) -> int:
    element = view.storage.dtype.itemsize
    if extent.start + extent.size > file_size:
        raise ValueError(f"{excerpt(name)} lies past the end of the file")
    # A stride of 0 repeats elements, so a view within its storage may still be of any size.
    is_within = not view.span or (view.offset + view.span) * element <= extent.size
    if not is_within or math.prod(view.shape) * element > file_size:
        raise ValueError(f"{excerpt(name)} is larger than its storage")
    return extent.start + view.offset * element


def _read_zip(opened: Any, data: mmap.mmap) -> tuple[Any, dict[str, _Extent]]:
    """Members are read in place, since many tensors may be parts of one large storage."""
    with zipfile.ZipFile(opened) as archive:
        members = archive.infolist()
    extents = {}
    for member in members:
        # All are in one folder, which is named as the file first was.
        name = member.filename.partition("/")[2]
        signature, *lengths = struct.unpack_from("<4s22x2H", data, member.header_offset)
        if signature != _ZIP_MEMBER or member.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{excerpt(name)} is not stored as PyTorch stores it")
        extents[name] = _Extent(member.header_offset + 30 + sum(lengths), member.file_size)

    def content(name: str) -> bytes:
        return data[extents[name].start : sum(extents[name])]

    if "byteorder" in extents and content("byteorder") != b"little":
        raise ValueError("it is big-endian")
    saved = read_pickle(BytesIO(content("data.pkl")), _ALLOWED, _storage)
    return saved, {name.removeprefix("data/"): extent for name, extent in extents.items()}


def _read_old(data: mmap.mmap) -> tuple[Any, dict[str, _Extent]]:
    dtypes = {}

    def note_storage(identity: Any) -> _Storage:
        storage = _storage(identity)
        dtypes[storage.key] = storage.dtype
        return storage

    if read_pickle(data, {}) != _MAGIC_NUMBER:
        raise ValueError("it lacks PyTorch's magic number")
    _version, _system = read_pickle(data, {}), read_pickle(data, {})
    saved, keys = read_pickle(data, _ALLOWED, note_storage), read_pickle(data, {})
    extents, start = {}, data.tell()
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("a storage has no name")
        [elements] = struct.unpack_from("<Q", data, start)
        extents[key] = _Extent(start + 8, elements * dtypes[key].itemsize)
        start = sum(extents[key])
    return saved, extents


def _storage(identity: Any) -> _Storage:
    # The old format has a field for a storage that is part of another. It is no longer written.
    kind, dtype, key, _device, _elements, *part_of = identity
    if kind != "storage" or any(part_of) or not (isinstance(dtype, np.dtype) and type(key) is str):
        raise ValueError("a storage is not a plain one")
    return _Storage(key, dtype)


def _view(storage: Any, offset: Any, shape: Any, strides: Any, *training: Any) -> _View:
    """After `requires_grad` and the hooks may come flags, such as that the values are negated."""
    counts = offset, *shape, *strides
    is_plain = isinstance(storage, _Storage) and len(shape) <= 32 and not any(training[2:])
    if not (is_plain and all(type(count) is int and count >= 0 for count in counts)):
        raise ValueError("a tensor is not a plain view of a storage")
    return _View(storage, offset, tuple(shape), tuple(strides))


def _stamp(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


_ALLOWED = {
    "collections.OrderedDict": as_dict,
    "torch._utils._rebuild_tensor": _view,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": lambda view, *_: view,
    **{f"torch.{name}Storage": np.dtype(element) for name, element in _ELEMENTS.items()},
}
