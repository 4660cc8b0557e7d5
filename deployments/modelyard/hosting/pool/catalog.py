"""Which models a pool has, and whether their files have changed."""

import os
import stat
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from modelyard.config.pools import PoolConfig, misnamed
from modelyard.config.schema import is_name
from modelyard.core.errors import LoadError, summarize
from modelyard.runtimes.registry import RUNTIMES
from modelyard.sources.uri import is_local
from modelyard.sources.versions import list_versions

# A scan looks at this many models that are not in use. A load looks at its own model again.
IDLE_LOOKS = 50


class Files(NamedTuple):
    stamp: int
    """Changes whenever their names, sizes or times do."""
    largest_bytes: int


@dataclass(frozen=True)
class Entry:
    files: Files
    type: str | None
    error: str | None = None
    """Why it has no type."""


class Catalog:
    """Its methods block on the disk. Files count once two looks in a row find them the same."""

    def __init__(self, config: PoolConfig) -> None:
        self._config = config
        self.entries: dict[str, Entry] = {}
        """Replaced whole, so that other threads can read it."""
        self.error: str | None = None
        self.warnings: list[str] = []
        self._unsettled: dict[str, Files] = {}
        self._scans = 0

    def scan(self, in_use: Collection[str] = ()) -> None:
        try:
            found = self._config.names()
        except LoadError as error:  # An outage is not the removal of every model.
            self.error = str(error)
            return
        self.error, self.warnings = None, list(misnamed(found))
        names = list(filter(is_name, found))
        rounds = len(names) // IDLE_LOOKS + 1
        due = {*in_use, *self._unsettled, *names[self._scans % rounds :: rounds]}
        entries, unsettled = {}, {}
        for name in names:
            entry = self.entries.get(name)
            if entry is None or entry.error or name in due:
                files = self.files_of(name, entry)
                if entry is None or files != entry.files:
                    if self._scans and files != self._unsettled.get(name):
                        unsettled[name] = files
                    else:
                        entry = self.examine(name, files)
            if entry:
                entries[name] = entry
        self.entries, self._unsettled = entries, unsettled
        self._scans += 1

    def examine(self, name: str, files: Files) -> Entry:
        try:
            return Entry(files, self._config.type_of(name))
        except Exception as error:
            return Entry(files, None, summarize(error))

    def files_of(self, name: str, known: Entry | None) -> Files:
        """`known` is what stays true while a bucket cannot be listed."""
        source = self._config.source_of(name)
        if not is_local(source):
            try:
                return Files(hash(tuple(list_versions(source).values())), 0)
            except LoadError:
                return known.files if known else Files(0, 0)
        # A program may write in its own folder, which must not load it again and again.
        kind = RUNTIMES.get(self._config.named_type(name) or "")
        suffix = ".py" if kind and kind.runs_code else ""
        found = sorted(_stats(str(Path(source).expanduser()), set()))
        stamp = hash(tuple(one for one in found if one[0].endswith(suffix)))
        return Files(stamp, max((size for _, size, *_ in found), default=0))


def _stats(path: str, seen: set[int]) -> list[tuple[str, int, int, int]]:
    """With plain strings: a scan would spend most of its time in pathlib."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISDIR(status.st_mode):
            return [(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)]
        if status.st_ino in seen:  # A link that leads back up.
            return []
        names = os.listdir(path)  # noqa: PTH208
    except OSError:  # Removed since the listing, as happens during a copy.
        return []
    visible = (name for name in names if name[0] != "." and name != "__pycache__")
    return [one for name in visible for one in _stats(f"{path}/{name}", {*seen, status.st_ino})]
