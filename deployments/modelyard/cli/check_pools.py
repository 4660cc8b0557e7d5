"""What a look at the pools' folders shows. Nothing is loaded."""

import os.path
from collections.abc import Iterator

from modelyard.config.applications import called_models
from modelyard.config.file import ConfigFile, local_source
from modelyard.config.mistakes import Mistake, nearest
from modelyard.config.pools import PoolConfig, misnamed
from modelyard.config.schema import is_name
from modelyard.core.errors import LoadError, excerpt


def pooled_names(file: ConfigFile) -> dict[str, list[str]]:
    """By pool, of those that can be listed here."""
    listed = {name: list(pool.models) for name, pool in file.valid_pools().items() if pool.models}
    return listed | {name: list(filter(is_name, found)) for name, _, found in _folders(file)}


def folder_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    owners = {name: f"line {file.line(one.location)}" for name, one in file.listed_models.items()}
    for name in file.valid_pools():
        path = local_source(entry := file.pools[name])
        if path and os.path.exists(path) and not os.path.isdir(path):  # noqa: PTH110, PTH112
            yield Mistake((*entry.location, "source"), f"{path} is not a folder of models")
    for pool, _, subfolders in _folders(file):
        where = (*file.pools[pool].location, "source")
        for name in subfolders:
            if name in owners:
                yield Mistake(where, f"model {excerpt(name)} is given twice; see {owners[name]}")
            owners.setdefault(name, f"pool {pool}")


def pool_warnings(file: ConfigFile) -> Iterator[str]:
    """These may be mended with no deploy, and hold up no other model."""
    for name, pool, subfolders in _folders(file):
        yield from (f"{name}: {warning}" for warning in misnamed(subfolders))
        for model in filter(is_name, subfolders):
            try:
                pool.type_of(model)
            except LoadError as error:
                yield f"{name}: model {model!r} cannot be served: {error}"
    if (pooled := pooled_names(file)).keys() == file.pools.keys():
        known = [*map(str, file.models), *(name for names in pooled.values() for name in names)]
        for model, where in called_models(file.application.get("args")).items():
            if pooled and model not in known:
                problem = (
                    f"no pool has a model {excerpt(model)} yet; {nearest(model, known[:1000])}"
                )
                yield str(Mistake(where, problem).under("args"))


def _folders(file: ConfigFile) -> Iterator[tuple[str, PoolConfig, list[str]]]:
    for name, pool in file.valid_pools().items():
        if local_source(file.pools[name]):
            try:
                yield name, pool, pool.names()
            except LoadError:  # It is reported as a missing path.
                continue
