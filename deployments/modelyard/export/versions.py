"""Adds a version to a folder that servers may be polling, and that other exports may write to."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from modelyard.export.errors import ExportFailed


@contextmanager
def staged_version(base: Path) -> Iterator[Path]:
    """An empty folder that no server takes for a version. It is removed unless it is published."""
    if any(base.glob("saved_model.pb*")):
        raise ExportFailed(f"{base} is a SavedModel. Name a folder for numbered versions.")
    # A rename needs one file system, and `base` is not made until there is something to put in it.
    nearest = next(path for path in (base, *base.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ExportFailed(f"{nearest} is a file. Name a folder for numbered versions.")
    with TemporaryDirectory(prefix=".export-", dir=nearest) as scratch:
        # The temporary folder itself is private, and a server may run as another user.
        staged = Path(scratch).absolute() / "version"
        staged.mkdir()
        yield staged


def publish(staged: Path, base: Path) -> Path:
    """Make `staged` the next version, in one step."""
    base.mkdir(parents=True, exist_ok=True)
    names = (path.name for path in base.iterdir())
    number = max((int(name) for name in names if re.fullmatch("[0-9]+", name)), default=0)
    while True:
        number += 1
        try:
            return staged.rename(base / f"{number:08}")
        except OSError as error:
            # A rename never replaces a folder that has files: another export took the number.
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
