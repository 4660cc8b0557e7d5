"""The keys `shadow` and `capture`, each of which takes a sample of a model's requests."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator

from modelyard.config.mistakes import Strict
from modelyard.config.sizes import Size, at_least
from modelyard.sources.uri import is_local

Percent = Annotated[float, Field(ge=0, le=100)]


class ShadowTolerances(Strict):
    """Each one that is left out is `modelyard compare`'s default."""

    atol: NonNegativeFloat | None = None
    rtol: NonNegativeFloat | None = None
    same_dtypes: bool | None = None
    min_cosine: float | None = Field(default=None, ge=-1, le=1)
    max_length_change: NonNegativeFloat | None = None
    max_score_error: NonNegativeFloat | None = None
    min_rank_agreement: float | None = Field(default=None, ge=0, le=1)


class ShadowConfig(Strict):
    version: NonNegativeInt
    percent: Percent = 10.0
    tolerances: ShadowTolerances = ShadowTolerances()


class CaptureConfig(Strict):
    path: str = Field(min_length=1)
    """A folder, in which each model has one of its own."""
    percent: Percent = 100.0
    max_size: Annotated[Size, at_least("16KiB")] = 2**30
    """Of one model's files together."""

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str) -> str:
        if not is_local(path) or "\0" in path:
            raise ValueError("should be a folder on the replicas' nodes; a bucket must be mounted")
        return path
