"""What `generate` and `stream` take and give."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from modelyard.core.generation import FinishReason, Piece, TokenLogprob

Prompt = str | list[int]
Prompts = list[str] | list[list[int]]


class Options(TypedDict, total=False):
    """As in `/v1/completions`. `n` stands apart, since it decides the result's type."""

    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    seed: int
    stop: str | list[str]
    logprobs: int
    echo: bool
    presence_penalty: float
    frequency_penalty: float
    repetition_penalty: float
    ignore_eos: bool
    num_beams: int
    length_penalty: float


@dataclass(frozen=True, slots=True)
class Completion:
    """A whole completion, or the next piece of a streamed one."""

    text: str
    finish_reason: FinishReason | None
    """None on every piece but the last."""
    index: int
    """Which completion this is, when a call asks for several."""
    logprobs: tuple[TokenLogprob, ...]

    @classmethod
    def of_piece(cls, piece: Piece) -> Self:
        return cls(piece.text, piece.finish_reason, piece.index, piece.logprobs)

    @classmethod
    def of_choice(cls, choice: Mapping[str, Any]) -> Self:
        table = choice["logprobs"] or {}
        names = ("tokens", "token_logprobs", "text_offset", "top_logprobs")
        logprobs = tuple(map(TokenLogprob, *(table.get(name, ()) for name in names)))
        return cls(choice["text"], choice["finish_reason"], choice["index"], logprobs)
