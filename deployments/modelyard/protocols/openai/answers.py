"""What the answers of completions and of chat share: choices and usage, whole or streamed."""

import time
import uuid
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from typing import Any, NamedTuple, Self

from pydantic import Field
from starlette.responses import Response

from modelyard.config.decoding import DecodingOptions, RequestFields
from modelyard.core.generation import Piece
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.openai.errors import openai_error
from modelyard.protocols.wire.events import event, event_stream
from modelyard.protocols.wire.json_text import json_response
from modelyard.protocols.wire.large_answers import OBJECT_NUMBERS, dump_answer


class StreamOptions(RequestFields):
    include_usage: bool = False
    include_obfuscation: bool = Field(default=False, description="Events are never padded.")


class Delivery(RequestFields):
    model: str
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None


class AnswerForm(NamedTuple):
    id_prefix: str
    whole_object: str
    streamed_object: str
    whole_choice: Callable[[Piece], dict[str, Any]]
    streamed_choices: Callable[[Piece], Iterable[dict[str, Any]]]
    """Each goes in an event of its own."""


class _Usage:
    def __init__(self, choices_per_prompt: int) -> None:
        self._choices_per_prompt = choices_per_prompt
        self._prompt_tokens = self._cached_tokens = self._completion_tokens = 0

    def add(self, pieces: Iterable[Piece]) -> Self:
        for piece in pieces:
            self._completion_tokens += len(piece.token_ids)
            if piece.finish_reason and piece.index % self._choices_per_prompt == 0:
                self._prompt_tokens += piece.prompt_tokens
                self._cached_tokens += piece.cached_tokens
        return self

    def to_json(self) -> dict[str, object]:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": self._prompt_tokens + self._completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
        }


async def respond(
    gateway: Gateway, delivery: Delivery, prompt: object, options: DecodingOptions, form: AnswerForm
) -> Response:
    usage = _Usage(options.n)
    head = {
        "id": f"{form.id_prefix}-{uuid.uuid4().hex}",
        "object": form.streamed_object if delivery.stream else form.whole_object,
        "created": int(time.time()),
        "model": delivery.model,
    }

    async def events() -> AsyncGenerator[bytes]:
        async with aclosing(gateway.stream(delivery.model, prompt, options)) as parts:
            async for part in parts:
                usage.add(part.pieces)
                head["model_version"] = str(part.version)
                shown = filter(_shows_something, part.pieces)
                if choices := [one for piece in shown for one in form.streamed_choices(piece)]:
                    yield b"".join(event({**head, "choices": [choice]}) for choice in choices)
        if delivery.stream_options.include_usage:
            yield event({**head, "choices": [], "usage": usage.to_json()})
        yield b"data: [DONE]\n\n"

    if delivery.stream:
        return await event_stream(events(), openai_error)
    answer = await gateway.generate(delivery.model, prompt, options)

    def content() -> dict[str, object]:
        choices = list(map(form.whole_choice, answer.pieces))
        counts = usage.add(answer.pieces).to_json()
        return {**head, "model_version": str(answer.version), "choices": choices, "usage": counts}

    objects = sum(1 + len(piece.logprobs) for piece in answer.pieces)
    return json_response(await dump_answer(objects * OBJECT_NUMBERS, content))


def _shows_something(piece: Piece) -> bool:
    return bool(piece.text or piece.logprobs or piece.tool_calls or piece.finish_reason)
