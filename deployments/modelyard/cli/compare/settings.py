"""The command's options, gathered."""

from collections.abc import Sequence
from dataclasses import dataclass

from modelyard.comparison import Tolerances
from modelyard.replay.requests import RequestOptions


@dataclass(frozen=True)
class Settings:
    inputs: Sequence[str]
    url: str
    requests: RequestOptions
    concurrency: int
    timeout: float
    allow_stateful: bool
    tolerances: Tolerances
    max_differing: float
    output_name: Sequence[str]
    squeeze: bool
    skip_bad_records: bool
    worst: int
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    limit: int | None = None
