"""What a look at a model's `capture.path` shows to be wrong. Nothing is created."""

import os.path
from collections.abc import Iterator
from pathlib import Path

from modelyard.config.applications import ModelEntry
from modelyard.config.file import ConfigFile, local_source
from modelyard.config.mistakes import Mistake
from modelyard.config.schema import section


def capture_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    for entry in file.listed_models.values():
        yield from _mistakes(entry, local_source(entry))
    for name, pool in file.valid_pools().items():
        if pool.source:
            entry = file.pools[name]
            each = entry._replace(keys=pool.each, location=(*entry.location, "each"))
            yield from _mistakes(each, local_source(entry))


def _mistakes(entry: ModelEntry, source: Path | None) -> Iterator[Mistake]:
    path = local_source(entry._replace(keys=section(entry.keys, "capture")), "path")
    if path is None or "\0" in str(path):
        return
    where = (*entry.location, "capture", "path")
    nearest = next(one for one in (path, *path.parents) if os.path.exists(one))  # noqa: PTH110
    if not nearest.is_dir():
        yield Mistake(where, f"{nearest} is not a folder")
    elif source and Path(os.path.normpath(path)).is_relative_to(os.path.normpath(source)):
        yield Mistake(where, f"is inside {source}, where its files would pass for a model's")
