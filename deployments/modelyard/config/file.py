"""Reading a Serve config file without starting Ray, with every mistake and its line."""

import os.path
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from modelyard.config.mistakes import Location, Mistake, mistakes_in
from modelyard.config.schema import ClusterConfig
from modelyard.core.errors import ConfigError
from modelyard.sources.uri import is_local

IMPORT_PATHS = ("modelyard.app:build", "modelyard.app.build")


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
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise ConfigError(f"{path}:{line}: is not valid YAML: {error.problem}") from None
        except yaml.YAMLError as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(f"{path}: is not UTF-8 YAML: {reason}") from None
        except ValueError as error:  # PyYAML takes 2024-13-01 for a date, and lets this through.
            raise ConfigError(f"{path}: a value is no valid date or number: {error}") from None
        if tree is None or not isinstance(document, dict):
            raise ConfigError(f"{path}: should be a Ray Serve config, with `applications`")
        return cls(path, document, tree)

    @property
    def application_location(self) -> tuple[str, int]:
        applications = self.document.get("applications")
        for index, entry in enumerate(applications if isinstance(applications, list) else []):
            if isinstance(entry, dict) and entry.get("import_path") in IMPORT_PATHS:
                return "applications", index
        raise ConfigError(f"{self.path}: applications: none has import_path: {IMPORT_PATHS[0]}")

    @property
    def application(self) -> dict[str, Any]:
        entry: dict[str, Any] = self.document["applications"][self.application_location[1]]
        return entry

    def cluster(self) -> ClusterConfig:
        """The application's `args`. Raises `ConfigError`."""
        self.refuse(self.mistakes())
        return ClusterConfig.model_validate(self.application["args"])

    def mistakes(self) -> list[Mistake]:
        found = list(_repeated_keys(self.tree, (), set()))
        args = (*self.application_location, "args")
        try:
            ClusterConfig.model_validate(self.application.get("args", {}))
        except ValidationError as error:
            found += [Mistake(args + where, problem) for where, problem in mistakes_in(error)]
        return found

    def missing_paths(self) -> list[Mistake]:
        """Local sources that are not on this machine, seen from the current folder."""
        args = self.application.get("args")
        models = args.get("models") if isinstance(args, dict) else None
        found = []
        for name, model in models.items() if isinstance(models, dict) else ():
            source = model.get("source") if isinstance(model, dict) else None
            if isinstance(source, str) and is_local(source):
                # Unlike Path's, these do not raise at an unknown user or an impossible name.
                path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111
                if not os.path.exists(path):  # noqa: PTH110
                    where = (*self.application_location, "args", "models", name, "source")
                    found.append(Mistake(where, f"{path} does not exist"))
        return found

    def refuse(self, mistakes: list[Mistake]) -> None:
        """Raise a `ConfigError` with the mistakes in the file's order, if there are any."""
        lines = sorted((self._line(found.location), _shortened(found)) for found in mistakes)
        if lines:
            raise ConfigError("\n".join(f"{self.path}:{line}: {text}" for line, text in lines))

    def _line(self, location: Location) -> int:
        """The line of the key at `location`, or of its nearest parent."""
        node = marked = self.tree
        for part in location:
            children = {str(name): (key, value) for name, key, value in _children(node)}
            if str(part) not in children:
                break
            marked, node = children[str(part)]
        return int(marked.start_mark.line) + 1


def _shortened(mistake: Mistake) -> str:
    inside_args = mistake.location[2:3] == ("args",)
    return str(mistake._replace(location=mistake.location[2:]) if inside_args else mistake)


def _children(node: yaml.Node) -> list[tuple[str | int, yaml.Node, yaml.Node]]:
    if isinstance(node, yaml.MappingNode):
        return [(str(key.value), key, value) for key, value in node.value]
    if isinstance(node, yaml.SequenceNode):
        return [(index, item, item) for index, item in enumerate(node.value)]
    return []


def _repeated_keys(node: yaml.Node, location: Location, visited: set[int]) -> Iterator[Mistake]:
    """YAML keeps the last of two equal keys in silence, which would lose a model."""
    if id(node) in visited:  # an alias
        return
    visited.add(id(node))
    seen = set()
    for name, _, value in _children(node):
        if name in seen:
            yield Mistake((*location, name), "is given twice")
        seen.add(name)
        yield from _repeated_keys(value, (*location, name), visited)
