"""The generate extension: `POST .../generate` and `.../generate_stream`."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from modelyard.config.decoding import DecodingOptions, RequestFields
from modelyard.core.calls import VersionChoice
from modelyard.core.generation import Piece
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.wire.body import read_fields
from modelyard.protocols.wire.endpoint import plain_error
from modelyard.protocols.wire.events import event, event_stream
from modelyard.protocols.wire.json_text import json_response


class GenerateParameters(DecodingOptions):
    max_tokens: int = Field(default=20, ge=1)
    details: bool = False
    stream: bool | None = Field(default=None, description="The route decides.")
    # The extension's answer has no place for these.
    n: Literal[1] = 1
    echo: Literal[False] = False
    logprobs: None = None

    def decoding(self) -> DecodingOptions:
        return self.model_copy(update={"logprobs": 0}) if self.details else self


class GenerateRequest(RequestFields):
    text_input: str
    id: str | None = None
    parameters: GenerateParameters = GenerateParameters()


async def generate(
    gateway: Gateway, request: Request, model: str, version: VersionChoice
) -> Response:
    fields = await read_fields(request, gateway.limits, GenerateRequest)
    answer = await gateway.generate(model, fields.text_input, fields.parameters.decoding(), version)
    (piece,) = answer.pieces
    content = {**_head(model, answer.version, fields), "text_output": piece.text}
    if fields.parameters.details:
        content["details"] = {"finish_reason": _finish_reason(piece), "logprobs": _tokens(piece)}
    return json_response(content)


async def generate_stream(
    gateway: Gateway, request: Request, model: str, version: VersionChoice
) -> Response:
    fields = await read_fields(request, gateway.limits, GenerateRequest)

    async def events() -> AsyncGenerator[bytes]:
        parts = gateway.stream(model, fields.text_input, fields.parameters.decoding(), version)
        async with aclosing(parts):
            async for part in parts:
                head = _head(model, part.version, fields)
                for content in _stream_contents(part.pieces[0], fields.parameters.details):
                    yield event(head | content)

    return await event_stream(events(), plain_error)


def _head(model: str, version: int, fields: GenerateRequest) -> dict[str, Any]:
    request_id = {} if fields.id is None else {"id": fields.id}
    return {**request_id, "model_name": model, "model_version": str(version)}


def _stream_contents(piece: Piece, details: bool) -> Iterator[dict[str, Any]]:
    if not details:
        yield {"text_output": piece.text}
        return
    # An event has room for one token, and a piece may hold several.
    *earlier, last = _tokens(piece)
    for token in earlier:
        yield {"text_output": "", "details": {"finish_reason": None, "token": token}}
    ending = {"finish_reason": _finish_reason(piece), "token": last}
    yield {"text_output": piece.text, "details": ending}


def _finish_reason(piece: Piece) -> str | None:
    if piece.finish_reason != "stop":
        return piece.finish_reason
    return "eos_token" if piece.end_token else "stop_sequence"


def _tokens(piece: Piece) -> list[dict[str, Any]]:
    tokens = [
        {"id": token, "text": entry.token, "logprob": entry.logprob, "special": False}
        for token, entry in zip(piece.token_ids, piece.logprobs, strict=True)
    ]
    if piece.end_token:
        tokens[-1]["special"] = True
    return tokens
