"""What reading a model's Python shows to be wrong. None of it is run."""

from collections.abc import Iterator
from pathlib import Path

from modelyard.config.file import ConfigFile, local_source
from modelyard.config.mistakes import Mistake
from modelyard.core.errors import LoadError
from modelyard.runtimes.python.files import read_hooks, read_model
from modelyard.sources.archives import is_archive

STATEFUL = "is refused for a stateful model"


def check_program(path: Path) -> bool:
    """Says whether it declares state. `path` is that of one version. Raises `LoadError`."""
    is_packed = path.is_file() and is_archive(path)
    return not is_packed and bool(read_model(path).declared.stateful)


def hooks_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    pools = (
        entry._replace(keys=entry.keys["each"], location=(*entry.location, "each"))
        for name, entry in file.pools.items()
        if (pool := file.valid_pools().get(name)) and pool.source and pool.each
    )
    for entry in (*file.listed_models.values(), *pools):
        try:
            path = local_source(entry, "hooks")
            if path and read_hooks(path).declared.stateful and entry.keys.get("shadow"):
                yield Mistake((*entry.location, "shadow"), f"{STATEFUL}, as `hooks` declares")
        except LoadError as error:
            yield Mistake((*entry.location, "hooks"), str(error))
