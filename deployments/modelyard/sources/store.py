"""The cache of fetched models: an entry is whole and verified, or it is made again.

sources/KEY/lock
sources/KEY/STAMP/manifest.json    format version, and each file's SHA-256
sources/KEY/STAMP/files/           the model
sources/KEY/partial/               the entry that the lock's holder is making
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from modelyard.core.cache import cache_folder
from modelyard.core.contracts import Progress
from modelyard.core.errors import LoadError, excerpt

MANIFEST_FORMAT = 1
# A replica that is being replaced may still be reading the entry before the newest.
_ENTRIES_KEPT = 2
_LOCK_SECONDS = 6 * 3600

Fill = Callable[[Path], Path]
"""Writes a model under the empty folder it is given, and returns the model's file or folder."""


def cached(key: str, stamp: str, fill: Fill, progress: Progress) -> Path:
    """The model that `key` names, in the state that `stamp` names. `fill` runs if it is missing."""
    entry = _home(key) / _digest(stamp)
    with ExitStack() as stack:
        try:
            stack.enter_context(_locked(entry.parent, progress))
        except OSError:
            # A read-only volume. An entry appears whole or not at all, so reading needs no lock.
            if model := _verified(entry, progress):
                return model
            raise
        model = _verified(entry, progress) or _make(entry, fill)
        with suppress(OSError):  # Another user's entry.
            entry.touch()
        for old in _newest_first(entry.parent)[_ENTRIES_KEPT:]:
            if old != entry:
                shutil.rmtree(old, ignore_errors=True)
        return model


def add_files(key: str, stamp: str, fill: Fill, progress: Progress) -> None:
    """Add what `fill` writes to an entry that `cached` has made. Its readers are not disturbed."""
    entry = _home(key) / _digest(stamp)
    with _locked(entry.parent, progress), _partial(entry) as partial:
        manifest = json.loads((entry / "manifest.json").read_bytes())
        fill(partial / "files")
        added = _checksums(partial)
        manifest["sha256"] |= added
        (partial / "manifest.json").write_text(json.dumps(manifest, indent=1))
        for name in (*added, "manifest.json"):
            (entry / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).replace(entry / name)


def last_used(key: str, progress: Progress) -> Path | None:
    """The model as it was last fetched, for when its origin cannot be asked."""
    home = _home(key)
    with ExitStack() as stack:
        with suppress(OSError):  # A read-only volume.
            stack.enter_context(_locked(home, progress))
        entries = _newest_first(home) if home.is_dir() else []
        return _verified(entries[0], progress) if entries else None


def path_inside(folder: Path, name: str) -> Path:
    """Where a file goes whose name came from an archive or a server."""
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise LoadError(
            f"The file name {excerpt(name)} points outside the model's folder",
            "Pack the model again, with names relative to its folder.",
        )
    return folder / relative


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _home(key: str) -> Path:
    # The key is hashed because a URL may hold credentials.
    return cache_folder("sources") / _digest(key)


@contextmanager
def _locked(home: Path, progress: Progress) -> Iterator[None]:
    home.mkdir(exist_ok=True)
    # The system releases this lock when its holder dies, so a killed download blocks nobody.
    lock = FileLock(home / "lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        progress("waiting for another process that is fetching the model")
        lock.acquire(timeout=_LOCK_SECONDS)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _partial(entry: Path) -> Iterator[Path]:
    partial = entry.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        (partial / "files").mkdir(parents=True)
        yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _make(entry: Path, fill: Fill) -> Path:
    with _partial(entry) as partial:
        model = fill(partial / "files").relative_to(partial)
        manifest = {
            "format": MANIFEST_FORMAT,
            "model": model.as_posix(),
            "sha256": _checksums(partial),
        }
        (partial / "manifest.json").write_text(json.dumps(manifest, indent=1))
        shutil.rmtree(entry, ignore_errors=True)
        partial.rename(entry)
    return entry / model


def _checksums(folder: Path) -> dict[str, str]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256_of(path) for path in files}


def _verified(entry: Path, progress: Progress) -> Path | None:
    try:
        manifest = json.loads((entry / "manifest.json").read_bytes())
        if manifest["format"] != MANIFEST_FORMAT:
            return None
        progress("checking the cached copy")
        model: Path = entry / manifest["model"]
        intact = all(sha256_of(entry / name) == sha for name, sha in manifest["sha256"].items())
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return model if intact and model.exists() else None


def _newest_first(home: Path) -> list[Path]:
    entries = (path for path in home.iterdir() if path.is_dir() and path.name != "partial")
    return sorted(entries, key=lambda path: path.stat().st_mtime_ns, reverse=True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:24]
