"""The `args` of a pool: many small models that share replicas."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from modelyard.config.mistakes import Mistake, mistakes_in, raise_mistakes
from modelyard.config.sampling import CaptureConfig
from modelyard.config.schema import ModelConfig, Name, Scaled, is_name
from modelyard.config.sizes import Size, at_least
from modelyard.core.errors import ConfigError, LoadError, excerpt, summarize
from modelyard.runtimes.detection import detect_type
from modelyard.runtimes.registry import RUNTIMES
from modelyard.sources.uri import check_source, is_local
from modelyard.sources.versions import list_versions

_POOL_WIDE = (*Scaled.model_fields, "gpus", "poll_seconds")


class PoolConfig(Scaled):
    source: str | None = None
    """A folder, each of whose subfolders is a model."""
    models: dict[Name, dict[str, Any]] | None = Field(default=None, min_length=1)
    """As they were written: a thousand `ModelConfig`s are slow to pass between processes."""
    each: dict[str, Any] = Field(default_factory=dict)
    """Keys that every model has, unless it gives its own."""
    max_memory: Annotated[Size, at_least("1MiB")] = 2 * 2**30
    """For the models of one replica."""
    min_replicas: PositiveInt = 1
    """A replica lists the models, so one always runs."""
    gpus: NonNegativeFloat = 0
    poll_seconds: PositiveFloat = 2.0

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: str | None) -> str | None:
        if source is not None:
            check_source(source)
            if not is_local(source):
                raise ValueError("should be a folder: mount it, or name its models in `models`")
        return source

    @field_validator("gpus", "cpus")
    @classmethod
    def _check_share(cls, share: float | None, info: ValidationInfo) -> float | None:
        return ModelConfig._check_share(share, info)

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        if (self.source is None) == (self.models is None):
            raise ValueError("needs either `source` or `models`")
        raise_mistakes(self._model_mistakes())
        return self

    def _model_mistakes(self) -> Iterator[Mistake]:
        if "source" in self.each:
            yield Mistake(("each", "source"), "is each model's own")
        for mistake in _mistakes_in_keys(self.each):
            if mistake.location[:1] != ("source",) and mistake.problem != "is required":
                yield mistake.under("each")
        for name, keys in (self.models or {}).items():
            for mistake in _mistakes_in_keys(self.each | keys):
                if not set(mistake.location[:1]) & (self.each.keys() - keys.keys()):
                    yield mistake.under("models", name)
                elif "type" not in self.each and "does not apply" in mistake.problem:
                    yield mistake.under("each")

    @property
    def most_replicas(self) -> int:
        """It grows only if asked to, since each replica takes `max_memory`."""
        return self.max_replicas or self.min_replicas

    @property
    def as_model(self) -> ModelConfig:
        """Stands for it where only a deployment's resources and scaling count."""
        keys: dict[str, Any] = {key: getattr(self, key) for key in _POOL_WIDE}
        keys |= {"type": "pool", "source": self.source, "max_replicas": self.most_replicas}
        return ModelConfig.model_construct(**keys)

    def names(self) -> list[str]:
        """Of its models, and of subfolders that would be models under a valid name."""
        if self.source is None:
            return list(self.models or ())
        try:
            with os.scandir(os.path.expanduser(self.source)) as entries:  # noqa: PTH111
                return sorted(one.name for one in entries if _may_be_a_model(one))
        except OSError as error:
            raise LoadError(
                f"Could not list {self.source} ({summarize(error)})",
                "Check that `source` is a folder, on every node.",
            ) from None

    def has(self, name: str) -> bool:
        with suppress(LoadError):
            return is_name(name) and name in self.names()
        return False

    def source_of(self, name: str) -> str:
        if self.models:
            return str(self.models[name]["source"])
        return str(Path(self.source or "", name).expanduser())

    def named_type(self, name: str) -> str | None:
        return (self.each | (self.models[name] if self.models else {})).get("type")

    def type_of(self, name: str) -> str:
        """The config's word for it, or else its files'. Raises `LoadError`."""
        found = self.named_type(name) or _detected_type(self.source_of(name))
        try:
            self.model(name, found)
        except ValidationError as error:
            raise LoadError(f"each.{mistakes_in(error)[0]}", "Give it another pool.") from None
        return found

    def model(self, name: str, model_type: str) -> ModelConfig:
        keys = self.models[name] if self.models else {"source": self.source_of(name)}
        return ModelConfig.model_validate(
            self.each | keys | {"type": model_type, "min_replicas": 0}
        )

    def with_paths(self, anchor: Callable[[ModelConfig], ModelConfig]) -> Self:
        """`anchor` makes a model's relative paths absolute."""

        def anchored(keys: dict[str, Any]) -> dict[str, Any]:
            capture = keys.get("capture") and CaptureConfig.model_validate(keys["capture"])
            model = anchor(ModelConfig.model_construct(**{"type": "", **keys, "capture": capture}))
            found = {key: getattr(model, key) for key in keys}
            return found | ({"capture": model.capture.model_dump()} if model.capture else {})

        if self.models:
            models = {name: anchored(self.each | keys) for name, keys in self.models.items()}
            return self.model_copy(update={"models": models})
        each = anchored(self.each | {"source": self.source})
        return self.model_copy(update={"source": each.pop("source"), "each": each})


def parse_pool(args: Mapping[str, Any]) -> PoolConfig:
    try:
        return PoolConfig.model_validate(args)
    except ValidationError as error:
        raise ConfigError("\n".join(str(m.under("args")) for m in mistakes_in(error))) from None


def valid_pool(keys: object) -> PoolConfig | None:
    try:
        return PoolConfig.model_validate(keys)
    except ValidationError:
        return None


def misnamed(names: list[str]) -> Iterator[str]:
    for name in names:
        if not is_name(name):
            yield (
                f"The subfolder {excerpt(name)} is not served: a model's name starts with a letter "
                "or digit, and goes on with those or _.@+-"
            )


def _mistakes_in_keys(keys: dict[str, Any]) -> Iterator[Mistake]:
    for key in _POOL_WIDE:
        if key in keys and (key, keys[key]) != ("min_replicas", 0):
            yield Mistake((key,), "is a key of the whole pool, whose models share its replicas")
    try:
        ModelConfig.model_validate(keys)
    except ValidationError as error:
        yield from mistakes_in(error)


def _may_be_a_model(entry: os.DirEntry[str]) -> bool:
    return entry.name[0] not in "._" and entry.name != "lost+found" and entry.is_dir()


def _detected_type(source: str) -> str:
    """That of the newest version that has one: a newer one may be half copied."""
    folders = [version.source for version in list_versions(source).values()] or [source]
    failures = []
    for folder in reversed(folders):
        try:
            found = detect_type(Path(folder))
        except LoadError as error:
            failures.append(error)
            continue
        if RUNTIMES[found].runs_code:
            raise LoadError(
                f"{folder} holds a program, and code runs only where the config names it",
                f"List it in a pool's `models`, or set `each: {{type: {found}}}`.",
            )
        return found
    raise failures[0]
