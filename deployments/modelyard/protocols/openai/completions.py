"""`POST /v1/completions`."""

from functools import partial
from typing import Any, Self

from pydantic import SkipValidation, model_validator
from starlette.requests import Request
from starlette.responses import Response

from modelyard.config.decoding import DecodingOptions
from modelyard.core.generation import Piece
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.openai.answers import AnswerForm, Delivery, respond
from modelyard.protocols.openai.answers import StreamOptions as StreamOptions
from modelyard.protocols.wire.body import read_fields


class CompletionRequest(DecodingOptions, Delivery):
    prompt: SkipValidation[str | list[str] | list[int] | list[list[int]]]
    # Many clients send these with the values that ask for nothing.
    best_of: int = 1
    suffix: str = ""

    @model_validator(mode="after")
    def _refuse_unsupported(self) -> Self:
        asked = {"best_of": self.best_of not in (1, self.n), "suffix": self.suffix}
        if names := [name for name, wanted in asked.items() if wanted]:
            raise ValueError(f"{', '.join(names)}: is not supported")
        return self


async def create_completion(gateway: Gateway, request: Request) -> Response:
    fields = await read_fields(request, gateway.limits, CompletionRequest)
    choice = partial(_choice, fields=fields)
    form = AnswerForm("cmpl", "text_completion", "text_completion", choice, lambda p: [choice(p)])
    return await respond(gateway, fields, fields.prompt, fields, form)


def _choice(piece: Piece, fields: CompletionRequest) -> dict[str, Any]:
    logprobs = None
    if fields.logprobs is not None:
        logprobs = {
            "tokens": [entry.token for entry in piece.logprobs],
            "token_logprobs": [entry.logprob for entry in piece.logprobs],
            "top_logprobs": [entry.top for entry in piece.logprobs],
            "text_offset": [entry.text_offset for entry in piece.logprobs],
        }
    return {
        "index": piece.index,
        "text": piece.text,
        "logprobs": logprobs,
        "finish_reason": piece.finish_reason,
    }
