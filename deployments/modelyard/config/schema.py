"""The keys of `args`, and how they are parsed."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    model_validator,
)

from modelyard.config.mistakes import Mistake, Strict, mistakes_in, raise_mistakes
from modelyard.config.model import DEFAULT_MAX_REPLICAS as DEFAULT_MAX_REPLICAS
from modelyard.config.model import ModelConfig as ModelConfig
from modelyard.config.model import Scaled as Scaled
from modelyard.config.model import VersionOrLabel as VersionOrLabel
from modelyard.config.model import VersionPolicy as VersionPolicy
from modelyard.config.pipelines import Pipeline
from modelyard.core.errors import ConfigError
from modelyard.runtimes.registry import RUNTIMES


def is_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,99}", name))


def _check_name(name: str) -> str:
    if not is_name(name):
        raise ValueError("a name starts with a letter or digit, and goes on with those or _.@+-")
    return name


Name = Annotated[str, AfterValidator(_check_name)]


class Limits(Strict):
    max_body_bytes: PositiveInt = 64 * 2**20
    max_answer_bytes: PositiveInt = 256 * 2**20
    max_json_depth: int = Field(default=32, ge=4, le=64)  # NumPy holds at most 64 dimensions
    max_json_values: PositiveInt = 2_000_000
    max_rows: PositiveInt = 100_000
    max_queued_requests: PositiveInt = 1024
    max_queued_bytes: PositiveInt = 512 * 2**20
    max_unpacked_bytes: PositiveInt = 20 * 2**30
    deadline_seconds: PositiveFloat = 300.0


class IngressConfig(Scaled):
    min_replicas: PositiveInt = 1
    placement: Literal["head", "anywhere"] = "head"
    access_log: bool = False


class ClusterConfig(Strict):
    models: dict[Name, ModelConfig] = Field(default_factory=dict)
    pipelines: dict[Name, Pipeline] = Field(default_factory=dict)
    ingress: IngressConfig = IngressConfig()
    limits: Limits = Limits()

    @model_validator(mode="wrap")
    @classmethod
    def _check_pipelines(
        cls, args: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        """Around the fields' own checks, since one that ran after them would wait for a pass."""
        in_pipelines = _pipeline_mistakes(args, info.context or {})
        try:
            config = handler(args)
        except ValidationError as error:
            raise_mistakes([*mistakes_in(error), *in_pipelines])
            raise
        raise_mistakes(in_pipelines)
        return config


def _pipeline_mistakes(args: object, more_models: dict[str, Any]) -> Iterator[Mistake]:
    """Of each well-formed pipeline, however faulty the rest of `args` is."""
    runtimes = {
        str(name): RUNTIMES.get(str(model.get("type"))) if isinstance(model, dict) else None
        for name, model in (more_models | section(args, "models")).items()
    }
    for name, keys in section(args, "pipelines").items():
        with suppress(ValidationError):
            for mistake in Pipeline.model_validate(keys).mistakes(runtimes):
                yield mistake.under("pipelines", str(name))


def section(unchecked: object, key: str) -> dict[Any, Any]:
    """The mapping under `key`, or an empty one if anything else is there."""
    found = unchecked.get(key) if isinstance(unchecked, dict) else None
    return found if isinstance(found, dict) else {}


def parse_config(
    args: Mapping[str, Any], more_models: dict[str, Any] | None = None
) -> ClusterConfig:
    """`more_models` has the unchecked keys of models outside `args`, which pipelines may name."""
    with _as_config_error():
        return ClusterConfig.model_validate(args, context=more_models)


def parse_model(args: Mapping[str, Any]) -> ModelConfig:
    with _as_config_error():
        return ModelConfig.model_validate(args)


@contextmanager
def _as_config_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ConfigError("\n".join(str(m.under("args")) for m in mistakes_in(error))) from None
