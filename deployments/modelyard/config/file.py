"""Reading a Serve config file without starting Ray, with every mistake and its line."""

import os.path
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from modelyard.config.applications import IMPORT_PATHS as IMPORT_PATHS
from modelyard.config.applications import (
    ModelEntry,
    is_ingress,
    is_model,
    is_ours,
    is_pool,
    model_entries,
    pool_entries,
    pooled_entries,
    pooled_keys,
)
from modelyard.config.mistakes import Location, Mistake, mistakes_in
from modelyard.config.pools import PoolConfig, valid_pool
from modelyard.config.schema import ClusterConfig
from modelyard.config.yaml_values import children, misreadings, number_hint
from modelyard.core.errors import ConfigError, excerpt
from modelyard.sources.uri import is_local


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    document: dict[str, Any]
    tree: yaml.Node

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        try:
            # `serve run` reads the file as UTF-8, so nothing else may pass here.
            text = path.read_text(encoding="utf-8")
            document, tree = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
        except FileNotFoundError:
            raise ConfigError(f"{path}: does not exist; `modelyard init` writes a config") from None
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{path}: is not UTF-8; save it in that encoding") from None
        except yaml.MarkedYAMLError as error:
            raise ConfigError(f"{path}:{_syntax_mistake(error)}") from None
        except yaml.YAMLError as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(f"{path}: is not UTF-8 YAML: {reason}") from None
        except ValueError as error:  # PyYAML takes 2024-13-01 for a date, and lets this through.
            raise ConfigError(f"{path}: a value is no valid date or number: {error}") from None
        except RecursionError:
            raise ConfigError(f"{path}: is nested too deeply to read") from None
        if tree is None or not isinstance(document, dict):
            raise ConfigError(f"{path}: should be a Ray Serve config, with `applications`")
        if looped := _holding_itself(tree, {}):
            line = looped.start_mark.line + 1
            raise ConfigError(f"{path}:{line}: this &anchor is used within its own value")
        return cls(path, document, tree)

    @property
    def applications(self) -> list[Any]:
        listed = self.document.get("applications")
        return listed if isinstance(listed, list) else []

    @property
    def application_location(self) -> tuple[str, int]:
        """Of the ingress's application."""
        for index, entry in enumerate(self.applications):
            if is_ingress(entry):
                return "applications", index
        raise ConfigError(f"{self.path}: applications: none has import_path: {IMPORT_PATHS[0]}")

    @property
    def application(self) -> dict[str, Any]:
        entry: dict[str, Any] = self.applications[self.application_location[1]]
        return entry

    @property
    def models(self) -> dict[Any, ModelEntry]:
        """In both forms. Of two with one name, the first."""
        return _by_name(model_entries(self.applications))

    @property
    def pools(self) -> dict[Any, ModelEntry]:
        return _by_name(pool_entries(self.applications))

    @property
    def listed_models(self) -> dict[Any, ModelEntry]:
        """With those that pools name in `models`."""
        return _by_name([*self.models.values(), *pooled_entries(self.applications)])

    def cluster(self) -> ClusterConfig:
        """The ingress's `args`, with every model outside a pool. Raises `ConfigError`."""
        self.refuse(self.mistakes())
        return self._validated()

    def cluster_with(self, name: str) -> ClusterConfig:
        """Also with the model of that name, if a pool has it. Raises `LoadError` too."""
        cluster = self.cluster()
        pools = {} if name in cluster.models else self.valid_pools()
        owners = {owner: pool for owner, pool in pools.items() if pool.has(name)}
        if len(owners) > 1:
            raise ConfigError(f"{self.path}: model {name!r} is in the pools {' and '.join(owners)}")
        for pool in owners.values():
            cluster.models[name] = pool.model(name, pool.type_of(name))
        return cluster

    def valid_pools(self) -> dict[str, PoolConfig]:
        return {n: pool for n, entry in self.pools.items() if (pool := valid_pool(entry.keys))}

    def mistakes(self) -> list[Mistake]:
        found = [
            *misreadings(self.tree, self._foreign_nodes()),
            *self._model_application_mistakes(),
            *self._pool_mistakes(),
        ]
        try:
            self._validated()
        except ValidationError as error:
            for location, problem in map(self._in_file, mistakes_in(error)):
                found.append(Mistake(location, problem + number_hint(self._nodes(location)[1])))
        return found

    def local_sources(self) -> dict[Any, Path]:
        """By model, the sources that are paths on this machine, seen from the current folder."""
        return {n: path for n, entry in self.listed_models.items() if (path := local_source(entry))}

    def missing_paths(self) -> list[Mistake]:
        return [
            Mistake((*entry.location, "source"), f"{path} does not exist")
            for entry in (*self.listed_models.values(), *self.pools.values())
            if (path := local_source(entry)) and not os.path.exists(path)  # noqa: PTH110
        ]

    def refuse(self, mistakes: list[Mistake]) -> None:
        """Raise a `ConfigError` with the mistakes in the file's order, if there are any."""
        lines = sorted({(self.line(found.location), self.worded(found)) for found in mistakes})
        if lines:
            raise ConfigError("\n".join(f"{self.path}:{line}: {text}" for line, text in lines))

    def worded(self, mistake: Mistake) -> str:
        """A key within `args` is named from there, after its model's application."""
        match mistake.location:
            case ("applications", int(index), "args", *rest):
                application = self.applications[index]
                name = [str(application.get("name"))] if not is_ingress(application) else []
                return str(mistake._replace(location=(*name, "args", *rest)))
        return str(mistake)

    def _validated(self) -> ClusterConfig:
        pooled = pooled_keys(self.applications, self.application.get("args"))
        return ClusterConfig.model_validate(self._args_with_all_models(), context=pooled)

    def _pool_mistakes(self) -> Iterator[Mistake]:
        for entry in pool_entries(self.applications):
            try:
                PoolConfig.model_validate(entry.keys)
            except ValidationError as error:
                yield from (found.under(*entry.location) for found in mistakes_in(error))
        listed = self.listed_models
        for entry in pooled_entries(self.applications):
            if (first := listed[entry.name]).location != entry.location:
                yield Mistake(
                    entry.location, f"is given twice; see line {self.line(first.location)}"
                )

    def _args_with_all_models(self) -> object:
        args = self.application.get("args", {})
        if not (isinstance(args, dict) and isinstance(args.get("models", {}), dict)):
            return args
        return args | {"models": {name: entry.keys for name, entry in self.models.items()}}

    def _in_file(self, mistake: Mistake) -> Mistake:
        """From its place in `_args_with_all_models`."""
        match mistake.location:
            case ("models", name, *rest) if name in self.models and self.models[name].stands_alone:
                where = self.models[name].location
                if rest == ["[key]"]:
                    return mistake._replace(location=(*where[:2], "name"))
                return mistake._replace(location=(*where, *rest))
        return mistake.under(*self.application_location, "args")

    def _model_application_mistakes(self) -> Iterator[Mistake]:
        models, pools = self.models, self.pools
        for index, application in enumerate(self.applications):
            if not (is_model(application) or is_pool(application)):
                continue
            kind, named = ("model", models) if is_model(application) else ("pool", pools)
            where, name = ("applications", index), application.get("name")
            if application.get("route_prefix", "/") is not None:
                yield Mistake(
                    (*where, "route_prefix"), "should be null: the ingress has the routes"
                )
            if not isinstance(name, str):
                yield Mistake((*where, "name"), f"should be the {kind}'s name, as text")
            elif (first := named[name]).location != (*where, "args"):
                line = self.line(first.location[:2] if first.stands_alone else first.location)
                yield Mistake((*where, "name"), f"{excerpt(name)} is given twice; see line {line}")
            elif name == self.application.get("name", "default"):
                yield Mistake((*where, "name"), f"{excerpt(name)} is the ingress's name too")
            elif kind == "pool" and name in models and models[name].stands_alone:
                yield Mistake((*where, "name"), f"{excerpt(name)} is a model's application too")

    def line(self, location: Location) -> int:
        """The line of the key at `location`, or of its nearest parent."""
        return int(self._nodes(location)[0].start_mark.line) + 1

    def _nodes(self, location: Location) -> tuple[yaml.Node, yaml.Node]:
        """The key and the value at `location`, or those of its nearest parent."""
        node = marked = self.tree
        for part in location:
            by_name = {str(name): (key, value) for name, key, value in children(node)}
            if str(part) not in by_name:
                break
            marked, node = by_name[str(part)]
        return marked, node

    def _foreign_nodes(self) -> list[yaml.Node]:
        return [
            self._nodes(("applications", index))[1]
            for index, application in enumerate(self.applications)
            if not is_ours(application)
        ]


def local_source(entry: ModelEntry, key: str = "source") -> Path | None:
    source = entry.keys.get(key) if isinstance(entry.keys, dict) else None
    # With a working_dir, relative paths are inside an archive that only Ray opens.
    in_archive = "working_dir" in str(entry.application.get("runtime_env"))
    if isinstance(source, str) and is_local(source) and not in_archive:
        # Unlike Path's, os.path's do not raise at an unknown user or an impossible name.
        return Path(os.path.expanduser(source)).absolute()  # noqa: PTH111
    return None


def _by_name(entries: Iterable[ModelEntry]) -> dict[Any, ModelEntry]:
    first: dict[Any, ModelEntry] = {}
    for entry in entries:
        first.setdefault(entry.name, entry)
    return first


def _syntax_mistake(error: yaml.MarkedYAMLError) -> str:
    """`LINE: MESSAGE`. PyYAML's own words rarely say what to change."""
    mark = error.problem_mark
    text, place = (mark.buffer or "", mark.pointer) if mark else ("", 0)
    remedy = ""
    if text.endswith("$", 0, place):
        remedy = "; put a ${reference} in quotes"
    elif text.startswith("\t", place):
        remedy = "; use spaces, not tabs"
    elif (hidden := text.rfind("\xa0", 0, place)) >= 0:
        line = text.count("\n", 0, hidden) + 1
        remedy = f"; line {line} has a no-break space, which YAML does not take for a space"
    elif text.startswith("---", place):
        remedy = "; a config is one document"
    return f"{mark.line + 1 if mark else 1}: is not valid YAML: {error.problem}{remedy}"


def _holding_itself(node: yaml.Node, is_open: dict[int, bool]) -> yaml.Node | None:
    if id(node) in is_open:
        return node if is_open[id(node)] else None
    is_open[id(node)] = True
    for _, _, value in children(node):
        if looped := _holding_itself(value, is_open):
            return looped
    is_open[id(node)] = False
    return None
