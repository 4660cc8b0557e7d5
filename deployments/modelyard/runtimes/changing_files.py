"""Guards a model against files that are replaced or deleted, during its load or after it."""

import ctypes
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from modelyard.core.errors import LoadError, summarize

_CLOSE_ON_EXEC = 1


class PrivateCopy:
    """A copy that no folder lists, for a file that is mapped or read again after the load.

    Keeping the original open would not do: `cp` writes into the file that is there. The system
    frees the copy when it is closed, even by the death of the process.
    """

    def __init__(self, original: Path) -> None:
        self.name = original.name
        try:
            try:
                self._file = _filled(tempfile.TemporaryFile(), original)  # noqa: SIM115
            except OSError:  # The disk is full or read-only, so the copy costs memory.
                self._file = _filled(_file_in_memory(), original)
        except OSError as error:
            raise LoadError(
                f"Cannot copy {original}: {summarize(error)}",
                "Check that it can be read, and that the temporary folder has room for it.",
            ) from error

    @property
    def descriptor(self) -> int:
        return self._file.fileno()

    @property
    def path(self) -> str:
        """Valid in this process, and in a child that inherits `descriptor`."""
        return f"/proc/self/fd/{self.descriptor}"

    def close(self) -> None:
        self._file.close()


class FileStamps:
    """Taken before files are read, to show afterwards that all were of one model."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._stamps = {path: _stamp(path) for path in paths}

    def require_unchanged(self) -> None:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise LoadError(
                    f"{path.name} changed while the model was loading",
                    "Load it again once its files are all in place.",
                )


def _file_in_memory() -> IO[bytes]:
    # conda's builds of Python have no `os.memfd_create`.
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := libc.memfd_create(b"model", _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "w+b")


def _filled(copy: IO[bytes], original: Path) -> IO[bytes]:
    with ExitStack() as on_failure:
        on_failure.enter_context(copy)
        with original.open("rb") as source:
            shutil.copyfileobj(source, copy, 2**20)
        copy.flush()
        on_failure.pop_all()
    return copy


def _stamp(path: Path) -> tuple[int, int] | None:
    # Not the inode, which a mounted bucket may change between two looks at one file.
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
