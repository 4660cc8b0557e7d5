"""One model's rotating capture files, which all its replicas on a file system append to.

Nothing is remembered between writes. Each takes the folder's lock and looks at what is there, so
the cap holds across replicas and restarts, and files may be moved away at any time.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from modelyard.core.captures import FILE_PATTERN, file_name, file_number

FILES = 8
"""A file grows to this share of the cap, and so that much is lost at a rotation."""
_LOCK_SECONDS = 10
_BLOCK_BYTES = 2**16


class CaptureFiles:
    """Its methods block on the disk, and raise `OSError`."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self.file_bytes = max_bytes // FILES

    def append(self, lines: bytes) -> None:
        """All of them, in one file, or none. They take at most `file_bytes`."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock", timeout=_LOCK_SECONDS, mode=0o600):
            files = sorted(self._folder.glob(FILE_PATTERN))
            number = file_number(files[-1].name) if files else 1
            if files and _drop_torn_line(files[-1]) + len(lines) > self.file_bytes:
                number += 1
            self._make_room(files, len(lines))
            _append(self._folder / file_name(number), lines)

    def _make_room(self, files: Sequence[Path], needed_bytes: int) -> None:
        sizes = [path.stat().st_size for path in files]
        excess = sum(sizes) + needed_bytes - self._max_bytes
        for path, size in zip(files, sizes, strict=True):
            if excess <= 0:
                return
            path.unlink()
            excess -= size


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _append(path: Path, lines: bytes) -> None:
    with open(path, "ab", buffering=0, opener=_open_private) as file:
        before, rest = file.tell(), memoryview(lines)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:  # A full disk takes part of a line.
            if before:
                file.truncate(before)
            else:
                path.unlink()
            raise


def _drop_torn_line(path: Path) -> int:
    """A replica that is killed as it writes leaves one. Gives the file's size."""
    with open(path, "r+b", buffering=0, opener=_open_private) as file:
        size = end = file.seek(0, os.SEEK_END)
        step = 1
        while end:
            start = file.seek(max(end - step, 0))
            if (found := file.read(end - start).rfind(b"\n")) >= 0:
                end = start + found + 1
                break
            end, step = start, _BLOCK_BYTES
        if end < size:
            file.truncate(end)
        return end
