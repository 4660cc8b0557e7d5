"""What inspecting a source shows."""

from dataclasses import dataclass, field
from typing import Literal

from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensors

Task = Literal["complete", "score", "embed", "classify", "rerank", "tag", "predict"]


@dataclass(frozen=True)
class Trial:
    """Inputs that the model ran on, or that fit what a program declares."""

    signature: str | None
    """None for the default."""
    inputs: Tensors


@dataclass
class Findings:
    type: str
    source: str
    """As a config should name it."""
    versions: list[int]
    tasks: list[Task] = field(default_factory=list)
    """The most particular first."""
    signatures: list[Signature] = field(default_factory=list)
    details: dict[str, int | str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    trial: Trial | None = None
