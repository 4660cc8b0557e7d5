"""What `generate`, `chat` and `stream` take and give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, Self, TypedDict

from modelyard.core.generation import FinishReason, Piece, TokenLogprob, ToolCall

Messages = Sequence[Mapping[str, Any]]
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
    logit_bias: dict[int, float]
    skip_special_tokens: bool
    response_format: dict[str, Any]


class ChatOptions(Options, total=False):
    """As in `/v1/chat/completions`, where `logprobs` is true or false."""

    top_logprobs: int
    tools: list[dict[str, Any]]
    tool_choice: str | dict[str, Any]
    parallel_tool_calls: bool
    chat_template_kwargs: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Completion:
    """A whole completion, or the next piece of a streamed one."""

    text: str
    finish_reason: FinishReason | None
    """None on every piece but the last."""
    index: int
    """Which completion this is, when a call asks for several."""
    logprobs: tuple[TokenLogprob, ...]
    tool_calls: tuple[ToolCall, ...] = ()

    @classmethod
    def of_piece(cls, piece: Piece) -> Self:
        return cls(piece.text, piece.finish_reason, piece.index, piece.logprobs, piece.tool_calls)

    @classmethod
    def of_choice(cls, choice: Mapping[str, Any]) -> Self:
        table = choice["logprobs"] or {}
        if "text" not in choice:
            said = choice.get("message") or choice["delta"]
            calls = tuple(starmap(_tool_call, enumerate(said.get("tool_calls", ()))))
            entries = tuple(map(_chat_logprob, table.get("content", ())))
            text = said.get("content") or ""
            return cls(text, choice["finish_reason"], choice["index"], entries, calls)
        names = ("tokens", "token_logprobs", "text_offset", "top_logprobs")
        logprobs = tuple(map(TokenLogprob, *(table.get(name, ()) for name in names)))
        return cls(choice["text"], choice["finish_reason"], choice["index"], logprobs)

    @property
    def says_something(self) -> bool:
        return bool(self.text or self.logprobs or self.tool_calls or self.finish_reason)


def _tool_call(place: int, call: Mapping[str, Any]) -> ToolCall:
    function = call["function"]
    number = call.get("index", place)
    return ToolCall(number, call.get("id", ""), function.get("name", ""), function["arguments"])


def _chat_logprob(entry: Mapping[str, Any]) -> TokenLogprob:
    """A chat's answer has no offsets."""
    top = {one["token"]: one["logprob"] for one in (*entry["top_logprobs"], entry)}
    return TokenLogprob(entry["token"], entry["logprob"], 0, top)
