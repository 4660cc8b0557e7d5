"""The decoding options of `/v1/completions` and `generate`, with their ranges."""

import json
import secrets
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from modelyard.config.mistakes import Strict
from modelyard.core.errors import InvalidRequest, summarize
from modelyard.core.generation import (
    MAX_LOGIT_BIASES,
    MAX_LOGPROBS,
    SEED_RANGE,
    Choices,
    GenerationRequest,
    Prompt,
)
from modelyard.generation.defaults import usable_defaults

_MAX_SCHEMA_CHARACTERS = 2**20


class RequestFields(Strict):
    """In a request, null means the default, as it does to OpenAI's clients."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None}
        return value

    def given(self, name: str) -> Any:
        """None if it was left out, so that a model's own default can apply."""
        return getattr(self, name) if name in self.model_fields_set else None


def schema_text(field: str, schema: object) -> str:
    """Raises `InvalidRequest`."""
    try:
        text = json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"{field}: should be JSON ({summarize(error)})") from None
    if len(text) > _MAX_SCHEMA_CHARACTERS:
        raise InvalidRequest(
            f"{field}: should have at most {_MAX_SCHEMA_CHARACTERS:,} characters, got {len(text):,}"
        )
    return text


class NamedSchema(RequestFields):
    model_config = ConfigDict(serialize_by_alias=True)

    name: str = ""
    description: str = ""
    definition: dict[str, Any] = Field(alias="schema")
    strict: bool = Field(default=True, description="A schema is always enforced.")


class ResponseFormat(RequestFields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _check_schema_is_for_its_type(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("should have json_schema if, and only if, that is its type")
        return self

    def schema_text(self) -> str | None:
        schema = self.json_schema.definition if self.json_schema else {"type": "object"}
        return None if self.type == "text" else schema_text("response_format", schema)


def _read_token_id(key: object) -> object:
    """JSON's keys are text."""
    return int(key) if isinstance(key, str) and key.isdecimal() and len(key) < 10 else key


TokenId = Annotated[int, BeforeValidator(_read_token_id)]


class DecodingOptions(RequestFields):
    max_tokens: int = Field(default=16, ge=0)
    temperature: float = Field(default=1.0, ge=0, le=100)
    top_p: float = Field(default=1.0, ge=0, le=1)
    top_k: int = Field(default=0, ge=-1, lt=2**31, description="0 and -1 both mean no limit.")
    seed: int | None = Field(default=None, ge=-SEED_RANGE, le=2 * SEED_RANGE - 1)
    stop: list[Annotated[str, Field(min_length=1, max_length=1000)]] = Field(
        default=[], max_length=16, fail_fast=True
    )
    n: int = Field(default=1, ge=1, le=128)
    logprobs: int | None = Field(default=None, ge=0, le=MAX_LOGPROBS)
    echo: bool = False
    presence_penalty: float = Field(default=0.0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0.0, ge=-2, le=2)
    repetition_penalty: float = Field(default=1.0, ge=0.01, le=100)
    ignore_eos: bool = False
    num_beams: int = Field(default=1, ge=1, le=64)
    length_penalty: float = Field(default=1.0, ge=-10, le=10)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = {}
    skip_special_tokens: bool | None = None
    response_format: ResponseFormat | None = None

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _count_biases_first(cls, biases: object) -> object:
        if isinstance(biases, dict) and len(biases) > MAX_LOGIT_BIASES:
            raise ValueError(f"should have at most {MAX_LOGIT_BIASES} tokens, got {len(biases)}")
        return biases

    @field_validator("stop", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _listed(cls, stop: object) -> object:
        if isinstance(stop, tuple):
            return list(stop)
        return [stop] if isinstance(stop, str) else stop

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Of those, the ones that it has a field for and has left out."""
        if not defaults:
            return self
        given = {name: getattr(self, name) for name in self.model_fields_set}
        usable = usable_defaults(defaults, given)
        names = usable.keys() & type(self).model_fields.keys()
        return self.model_copy(update={name: usable[name] for name in names})

    def choices(self, prompts: Sequence[Prompt], cache_scope: str = "") -> Choices:
        seed = secrets.randbelow(SEED_RANGE) if self.seed is None else self.seed % SEED_RANGE
        settings = GenerationRequest("", seed, cache_scope=cache_scope, **self._request_fields())
        return Choices(prompts, self.n, settings, prompts_share_seeds=self.seed is not None)

    def _request_fields(self) -> dict[str, Any]:
        names = DecodingOptions.model_fields.keys() - {"n", "seed", "response_format"}
        unset = names - self.model_fields_set
        return {name: getattr(self, name) for name in names} | {
            "stop": tuple(self.stop),
            "top_k": max(self.top_k, 0),
            "logit_bias": tuple(self.logit_bias.items()),
            "json_schema": self.response_format and self.response_format.schema_text(),
            "unset": frozenset(unset | {"max_length"} if "max_tokens" in unset else unset),
        }

    def requests(self, prompts: Sequence[Prompt]) -> tuple[GenerationRequest, ...]:
        return tuple(self.choices(prompts))
