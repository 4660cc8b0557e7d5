"""The memory of a worker process, and how much of it a load took. Linux alone can tell."""

import builtins
import ctypes
import gc
import importlib
import os
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_LIBC = ctypes.CDLL(None)
_PYTHON_OBJECT_BYTES = 80
# From here on, it is worth the time to tell a model's memory from what its load has freed.
_TRIM_BYTES = 4 * 2**20
_LEAST_MODEL_BYTES = 2**16


class _Mallinfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    ]


class Usage(NamedTuple):
    resident: int
    """Anonymous pages, of this process and of its descendants."""
    mapped: int
    """Pages of files: libraries, and weights that are read in place."""
    allocated: int
    """By malloc and by Python. Unlike `resident`, it grows when freed pages are used again."""

    @classmethod
    def now(cls, with_heap: bool = True) -> "Usage":
        resident, mapped = _pages("self")
        return cls(resident + _descendants_bytes(), mapped, _allocated_bytes() if with_heap else 0)

    def since(self, earlier: "Usage") -> "Usage":
        return Usage(*(now - then for now, then in zip(self, earlier, strict=True)))

    def plus(self, more: "Usage") -> "Usage":
        return Usage(*map(sum, zip(self, more, strict=True)))


class MemoryMeter:
    """One thread at a time calls `measure`."""

    def __init__(self) -> None:
        self._baseline = Usage.now().resident
        self._imported = Usage(0, 0, 0)
        self._is_apart = False

    @property
    def own_bytes(self) -> int:
        """Beyond the interpreter and its frameworks."""
        return _pages("self")[0] - self._baseline - self._imported.resident

    @property
    def used_bytes(self) -> int:
        return self.own_bytes + _descendants_bytes()

    def exclude(self, framework_bytes: int) -> None:
        self._baseline += framework_bytes

    def measure(
        self, load: Callable[[], object], most_mapped_bytes: int, known_bytes: int = 0
    ) -> int:
        """The bytes that `load` took and kept, apart from its imports.

        `known_bytes`, from an earlier load, stands in for the heap's readings. Those walk every
        free chunk, which after many evictions takes as long as a small model's load.
        """
        read = partial(Usage.now, with_heap=not known_bytes)
        # A collection meanwhile would free what evicted models have left, and hide this one.
        gc.disable()
        try:
            gc.collect(0)  # Or the one below would take earlier garbage off this model's size.
            before, imported = read(), self._imported
            with self._imports_apart():
                load()
            gc.collect(0)  # All that is younger than the load.
        finally:
            gc.enable()
        before = before.plus(self._imported.since(imported))
        if (taken := read().since(before)).resident > _TRIM_BYTES:
            _trim()
            taken = read().since(before)
        mapped = min(max(taken.mapped, 0), most_mapped_bytes)
        return max(max(taken.resident, taken.allocated, _LEAST_MODEL_BYTES) + mapped, known_bytes)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """What the block takes is no model's."""
        before, self._is_apart = Usage.now(), True
        try:
            yield
        finally:
            self._is_apart = False
            self._imported = self._imported.plus(Usage.now().since(before))

    @contextmanager
    def _imports_apart(self) -> Iterator[None]:
        """A library stays imported after the model that first needed it has gone."""
        loader = threading.get_ident()

        def measured(plain: Callable[..., Any], name: str, *rest: Any, **options: Any) -> Any:
            if self._is_apart or name in sys.modules or threading.get_ident() != loader:
                return plain(name, *rest, **options)
            with self.apart():
                return plain(name, *rest, **options)

        statement, function = builtins.__import__, importlib.import_module
        builtins.__import__ = partial(measured, statement)
        importlib.import_module = partial(measured, function)
        try:
            yield
        finally:
            builtins.__import__, importlib.import_module = statement, function


def give_back() -> None:
    """Returns what unloaded models have left to the system."""
    gc.collect()
    _trim()


def _trim() -> None:
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def _allocated_bytes() -> int:
    if not hasattr(_LIBC, "mallinfo2"):  # It came with glibc 2.33.
        return 0
    _LIBC.mallinfo2.restype = _Mallinfo
    heap = _LIBC.mallinfo2()
    return int(heap.uordblks + heap.hblkhd) + _PYTHON_OBJECT_BYTES * sys.getallocatedblocks()


def _pages(process: int | str) -> tuple[int, int]:
    """Anonymous and mapped, in bytes."""
    _, resident, mapped, *_ = map(int, Path(f"/proc/{process}/statm").read_bytes().split())
    return (resident - mapped) * resource.getpagesize(), mapped * resource.getpagesize()


def _descendants_bytes() -> int:
    try:  # Listing them reads all of /proc, and most workers have none.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return 0
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(OSError):  # It has ended.
            total += _pages(child.pid)[0]
    return total
