"""The options of an offline job, with their defaults and ranges."""

import os
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from modelyard.config.decoding import DecodingOptions
from modelyard.config.mistakes import mistakes_in
from modelyard.config.schema import Name
from modelyard.core.errors import ConfigError

Mode = Literal["predict", "predict_with_aux", "score", "embed"]

EMBEDDING_OPTIONS = ("dimensions", "prompt_name")
_ADDED_LATER = (*EMBEDDING_OPTIONS, "logit_bias", "skip_special_tokens", "response_format")
# These say how a job is run, not what it writes, so they may change between its runs.
_OPERATIONAL = {"merge", "strict", "workers", "address"}


class Settings(DecodingOptions):
    """None stands for the default."""

    mode: Mode
    task: Name = "infer"
    version: NonNegativeInt | None = None
    signature: str | None = None
    truncate: bool = False
    dimensions: PositiveInt | None = None
    prompt_name: str | None = None

    inputs_key: list[str] = Field(default=["inputs"], min_length=1)
    targets_key: str = "targets"
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None

    shard_id: NonNegativeInt = 0
    num_shards: PositiveInt = 1
    batch_size: PositiveInt | None = None
    checkpoint_period: PositiveInt = 100

    include_all_inputs: bool = False
    input_fields: list[str] = []
    output_ids: bool = False
    output_format: Literal["jsonl", "parquet"] = "jsonl"

    max_tokens: int = Field(default=256, ge=0)
    temperature: float = Field(default=0.0, ge=0, le=100)
    seed: int = 0

    merge: bool = True
    strict: bool = False
    workers: NonNegativeInt | None = None
    address: str | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(dict(options))
        except ValidationError as error:
            raise ConfigError("\n".join(map(str, mistakes_in(error)))) from None

    @field_validator("inputs_key", "input_fields", mode="before")
    @classmethod
    def _one_or_several(cls, names: object) -> object:
        if isinstance(names, tuple):
            return list(names)
        return [names] if isinstance(names, str) else names

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.shard_id >= self.num_shards:
            raise ValueError(f"shard_id {self.shard_id} is not below num_shards {self.num_shards}")
        if self.include_all_inputs and self.input_fields:
            raise ValueError("give include_all_inputs or input_fields, not both")
        if self.n != 1 or self.echo or self.logprobs is not None:
            raise ValueError("n, echo and logprobs have no place in an offline job's records")
        if self.temperature == 0 and (self.top_k > 0 or self.top_p < 1):
            raise ValueError("top_k and top_p need a temperature above 0; the default is greedy")
        return self

    @property
    def required_keys(self) -> list[str]:
        return [*self.inputs_key, *([self.targets_key] if self.mode == "score" else [])]

    @property
    def ray_address(self) -> str:
        """Left to itself, Ray would join whichever cluster last ran on this machine."""
        return self.address or os.environ.get("RAY_ADDRESS") or "local"

    @property
    def generates(self) -> bool:
        return self.mode in ("predict", "predict_with_aux")

    def changed_decoding_options(self) -> list[str]:
        fields = type(self).model_fields
        names = [*DecodingOptions.model_fields, "output_ids"]
        return [name for name in names if getattr(self, name) != fields[name].default]

    def affecting_output(self) -> dict[str, Any]:
        """Without `version`: the one that was chosen counts, whether or not it was named."""
        unused = {"n", "echo", "logprobs"}
        # Jobs of the first release recorded none of these, and must still resume.
        unused |= {name for name in _ADDED_LATER if getattr(self, name) in (None, {})}
        return self.model_dump(mode="json", exclude={*_OPERATIONAL, *unused, "version"})
