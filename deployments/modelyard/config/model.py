"""A model's keys, with their defaults."""

import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from modelyard.config.defaults import check_defaults
from modelyard.config.images import ImageConfig
from modelyard.config.mistakes import Strict, nearest
from modelyard.config.requirements import Requirements
from modelyard.config.sampling import CaptureConfig, ShadowConfig
from modelyard.core.contracts import Precision
from modelyard.core.errors import excerpt
from modelyard.runtimes.registry import RUNTIMES, RuntimeEntry, hugging_face_types
from modelyard.sources.uri import check_source

DEFAULT_MAX_REPLICAS = 3
# YAML gives a number as a number, but the JSON that `serve deploy` sends gives a key as text.
VersionOrLabel = Annotated[
    int | str, BeforeValidator(lambda key: int(key) if str(key).isdecimal() else key)
]


class VersionPolicy(Strict):
    """Which of a folder's numbered versions are served."""

    latest: PositiveInt | None = None
    specific: list[NonNegativeInt] | None = Field(default=None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _read_short_forms(cls, value: Any) -> Any:
        if isinstance(value, list):
            return {"specific": value}
        if value == "all":
            return {}
        if isinstance(value, str) and (latest := re.fullmatch(r"latest(?: (\d+))?", value)):
            return {"latest": int(latest[1] or 1)}
        if not isinstance(value, dict | VersionPolicy):
            forms = "latest, all, {latest: N} or a list of version numbers"
            raise ValueError(f"should be {forms}, got {excerpt(value)}")
        return value

    def candidates(self, available: Iterable[int]) -> list[int]:
        """Newest first. Of these, the first `latest` that load are served."""
        named = self.specific
        return sorted((n for n in available if named is None or n in named), reverse=True)


class Scaled(Strict):
    min_replicas: NonNegativeInt = 1
    max_replicas: PositiveInt | None = None
    cpus: NonNegativeFloat | None = None
    idle_seconds: NonNegativeFloat = 300.0

    @field_validator("max_replicas")
    @classmethod
    def _check_bounds(cls, most: int | None, info: ValidationInfo) -> int | None:
        if most is not None and most < (least := info.data.get("min_replicas", 0)):
            raise ValueError(f"should be at least min_replicas ({least}), got {most}")
        return most

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or max(self.min_replicas, DEFAULT_MAX_REPLICAS)


class ModelConfig(Scaled):
    type: str
    source: str = Field(min_length=1)
    gpus: NonNegativeFloat | None = None
    threads: PositiveInt | None = None
    max_batch_size: PositiveInt | None = None
    batching: bool = True
    precision: Precision = "auto"
    epoch: NonNegativeInt | None = None
    python: str | None = None
    partitions: PositiveInt = 1
    vocabulary: str | None = None
    cache_bytes: PositiveInt | None = None
    handler: bool | str = False
    hooks: str | None = Field(default=None, min_length=1)
    requirements: Requirements = Field(default_factory=list)
    image: ImageConfig | None = None
    versions: VersionPolicy = VersionPolicy(latest=1)
    labels: dict[str, NonNegativeInt] = Field(default_factory=dict)
    traffic: dict[VersionOrLabel, NonNegativeFloat] = Field(default_factory=dict)
    shadow: ShadowConfig | None = None
    capture: CaptureConfig | None = None
    poll_seconds: PositiveFloat = 2.0
    defaults: Literal["checkpoint"] | dict[str, Any] = Field(default_factory=dict)

    @field_validator("type")
    @classmethod
    def _check_type(cls, name: str) -> str:
        if name not in RUNTIMES:
            raise ValueError(f"unknown type {excerpt(name)}; {nearest(name, RUNTIMES)}")
        return name

    @field_validator("source", "vocabulary", "hooks")
    @classmethod
    def _check_source(cls, source: str | None) -> str | None:
        if source is not None:
            check_source(source)
        return source

    @field_validator("gpus", "cpus")
    @classmethod
    def _check_share(cls, share: float | None, info: ValidationInfo) -> float | None:
        if share is not None and 0 < share < 0.0001:
            raise ValueError(f"Ray's smallest share is 0.0001, got {share}")
        if info.field_name == "gpus" and share is not None and share > 1 and share % 1:
            raise ValueError(f"should be a whole number when above 1, got {share}")
        return share

    @field_validator(
        "precision", "epoch", "python", "partitions", "vocabulary", "cache_bytes", "handler"
    )
    @classmethod
    def _check_applies(cls, value: object, info: ValidationInfo) -> object:
        key, model_type = str(info.field_name), info.data.get("type")
        if model_type is None or value == cls.model_fields[key].default:
            return value
        if not RUNTIMES[model_type].takes(key):
            raise ValueError(f"does not apply to type {model_type}")
        if key == "precision" and value == "int8" and RUNTIMES[model_type].refuses_int8:
            raise ValueError(f"int8 is for the types {', '.join(hugging_face_types())}")
        return value

    @field_validator("hooks", "image")
    @classmethod
    def _check_takes_tensors(cls, value: object, info: ValidationInfo) -> object:
        entry = RUNTIMES.get(info.data.get("type", ""))
        if value is not None and entry and entry.kind != "tensor":
            raise ValueError(f"does not apply to type {info.data['type']}")
        if value is not None and info.data.get("handler"):
            work = "decodes its own images" if info.field_name == "image" else "is already code"
            raise ValueError(f"does not apply with `handler`, which {work}")
        return value

    @field_validator("requirements")
    @classmethod
    def _check_has_code(cls, requirements: list[str], info: ValidationInfo) -> list[str]:
        keys = info.data  # It lacks those that are at fault, which have their own messages.
        if not (requirements and keys.keys() >= {"type", "hooks", "handler"}):
            return requirements
        runs_code = RUNTIMES[keys["type"]].runs_code
        if not (runs_code or keys["hooks"] or keys["handler"]):
            raise ValueError(f"does not apply to type {keys['type']} without `hooks`")
        if runs_code and keys.get("python"):
            raise ValueError("cannot go with `python`: nothing is installed in your environment")
        return requirements

    @field_validator("defaults", mode="before")
    @classmethod
    def _check_defaults(cls, defaults: object, info: ValidationInfo) -> object:
        check_defaults(defaults, RUNTIMES.get(info.data.get("type", "")))
        return defaults

    @field_validator("traffic")
    @classmethod
    def _check_traffic(
        cls, traffic: dict[int | str, float], info: ValidationInfo
    ) -> dict[int | str, float]:
        for key in traffic:
            if isinstance(key, str) and key not in info.data.get("labels", [key]):
                raise ValueError(f"{excerpt(key)} is neither a version number nor in labels")
        if traffic and not any(traffic.values()):
            raise ValueError("needs a weight above 0")
        return traffic

    @field_validator("shadow")
    @classmethod
    def _check_shadow(
        cls, shadow: ShadowConfig | None, info: ValidationInfo
    ) -> ShadowConfig | None:
        if shadow and info.data.get("handler"):
            raise ValueError("is refused for a stateful model, as one with `handler` may be")
        named = getattr(info.data.get("versions"), "specific", None)
        if shadow and named and set(named) == {shadow.version}:
            raise ValueError(f"`versions` has only version {shadow.version}, so none would be live")
        return shadow

    @model_validator(mode="after")
    def _check_named_versions_are_served(self) -> Self:
        if (named := self.versions.specific) and (stray := self.pinned_versions - set(named)):
            raise ValueError(f"labels or traffic name version {min(stray)}, but versions does not")
        return self

    @property
    def runtime(self) -> RuntimeEntry:
        return RUNTIMES[self.type]

    @property
    def batch_size(self) -> int:
        return self.batch_size_on(gpu=False)

    def batch_size_on(self, gpu: float) -> int:
        on_gpu = self.runtime.gpu_batch_size if gpu else None
        return self.max_batch_size or on_gpu or self.runtime.default_batch_size

    @property
    def version_weights(self) -> dict[int, float]:
        weights: dict[int, float] = {}
        for key, weight in self.traffic.items():
            version = self.labels[key] if isinstance(key, str) else key
            weights[version] = weights.get(version, 0) + weight
        return weights

    @property
    def pinned_versions(self) -> set[int]:
        """Served even when they are not among the latest, since clients are sent to them."""
        return {*self.labels.values(), *self.version_weights}

    @property
    def named_versions(self) -> set[int]:
        return self.pinned_versions.union(self.versions.specific or ())

    @property
    def candidate(self) -> int | None:
        """The shadow's version, unless `traffic` gives it a share of the live requests too."""
        if self.shadow is None or self.version_weights.get(self.shadow.version):
            return None
        return self.shadow.version

    def live_versions(self, available: Iterable[int]) -> list[int]:
        """Newest first, those that may answer a request that names no version."""
        return [n for n in self.versions.candidates(available) if n != self.candidate]

    def expected_versions(self, available: Collection[int]) -> list[int]:
        """Those that a replica holds if each of them loads."""
        asked_for = {*self.pinned_versions, self.candidate}
        latest = self.live_versions(available)[: self.versions.latest]
        return sorted(n for n in available if n in asked_for or n in latest)
