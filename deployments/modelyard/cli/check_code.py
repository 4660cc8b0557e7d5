"""What reading a model's Python shows to be wrong. None of it is run."""

from collections.abc import Iterator
from pathlib import Path

from modelyard.config.file import ConfigFile, local_source
from modelyard.config.mistakes import Mistake
from modelyard.core.errors import LoadError
from modelyard.runtimes.python.files import read_hooks, read_model
from modelyard.sources.archives import is_archive


def check_program(path: Path) -> None:
    """`path` is that of one version. Raises `LoadError`."""
    if not (path.is_file() and is_archive(path)):
        read_model(path)


def hooks_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    pools = (
        entry._replace(keys=entry.keys["each"], location=(*entry.location, "each"))
        for name, entry in file.pools.items()
        if (pool := file.valid_pools().get(name)) and pool.source and pool.each
    )
    for entry in (*file.listed_models.values(), *pools):
        try:
            if path := local_source(entry, "hooks"):
                read_hooks(path)
        except LoadError as error:
            yield Mistake((*entry.location, "hooks"), str(error))
