"""`POST /v1/chat/completions`."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import Response

from modelyard.config.chat import ChatOptions
from modelyard.core.generation import Piece, ToolCall
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.openai.answers import AnswerForm, Delivery, respond
from modelyard.protocols.wire.body import read_fields

_PART_OF_A_CHARACTER = re.compile(r"bytes:((?:\\x[0-9a-f]{2})+)")


class ChatRequest(ChatOptions, Delivery):
    # Clients send these for OpenAI's own records, or with the values that ask for nothing.
    metadata: dict[str, Any] = {}
    prompt_cache_key: str = ""
    safety_identifier: str = ""
    service_tier: str = ""
    store: Literal[False] = False
    modalities: list[Literal["text"]] = []


async def create_chat_completion(gateway: Gateway, request: Request) -> Response:
    fields = await read_fields(request, gateway.limits, ChatRequest)
    choices = _Choices(fields)
    objects = "chat.completion", "chat.completion.chunk"
    form = AnswerForm("chatcmpl", *objects, choices.whole, choices.streamed)
    return await respond(gateway, fields, fields.conversation(), fields, form)


class _Choices:
    def __init__(self, options: ChatOptions) -> None:
        self._options = options
        self._begun: set[int] = set()

    def whole(self, piece: Piece) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": piece.text, "refusal": None}
        if piece.tool_calls:
            message |= {
                "content": piece.text or None,
                "tool_calls": [*map(_call, piece.tool_calls)],
            }
        return _choice(piece.index, self._logprobs(piece), piece.finish_reason, message=message)

    def streamed(self, piece: Piece) -> Iterator[dict[str, Any]]:
        """As OpenAI's do, the role and the finish reason come in events of their own."""
        if piece.index not in self._begun:
            self._begun.add(piece.index)
            content = None if piece.tool_calls else ""
            yield _choice(piece.index, delta={"role": "assistant", "content": content})
        if piece.text or piece.logprobs:
            delta = {"content": piece.text} if piece.text else {}
            yield _choice(piece.index, self._logprobs(piece), delta=delta)
        for call in piece.tool_calls:
            yield _choice(
                piece.index, delta={"tool_calls": [{"index": call.number, **_call(call)}]}
            )
        if piece.finish_reason:
            yield _choice(piece.index, None, piece.finish_reason, delta={})

    def _logprobs(self, piece: Piece) -> dict[str, Any] | None:
        if not self._options.logprobs:
            return None
        content = []
        for entry in piece.logprobs[:-1] if piece.end_token else piece.logprobs:
            rivals = islice((entry.top or {}).items(), self._options.top_logprobs)
            top = [_token(*rival) for rival in rivals]
            content.append({**_token(entry.token, entry.logprob), "top_logprobs": top})
        return {"content": content, "refusal": None}


def _choice(
    index: int, logprobs: object = None, finish_reason: str | None = None, **said: object
) -> dict[str, Any]:
    return {"index": index, **said, "logprobs": logprobs, "finish_reason": finish_reason}


def _call(call: ToolCall) -> dict[str, Any]:
    if not call.id:
        return {"function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _token(label: str, logprob: float | None) -> dict[str, Any]:
    part = _PART_OF_A_CHARACTER.fullmatch(label)
    spelt = bytes.fromhex(part[1].replace("\\x", "")) if part else label.encode()
    return {"token": label, "logprob": logprob, "bytes": list(spelt)}
