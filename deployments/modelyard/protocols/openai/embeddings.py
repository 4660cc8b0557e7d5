"""`POST /v1/embeddings`."""

import base64
from typing import Literal

from pydantic import SkipValidation
from starlette.requests import Request
from starlette.responses import Response

from modelyard.config.decoding import RequestFields
from modelyard.core.errors import InvalidRequest
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.wire.body import read_fields
from modelyard.protocols.wire.json_text import json_response
from modelyard.protocols.wire.large_answers import OBJECT_NUMBERS, dump_answer


class EmbeddingRequest(RequestFields):
    model: str
    input: SkipValidation[str | list[str]]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    truncate: bool = False
    user: str | None = None
    prompt_name: str | None = None


async def create_embeddings(gateway: Gateway, request: Request) -> Response:
    fields = await read_fields(request, gateway.limits, EmbeddingRequest)
    _refuse_token_ids(fields.input)
    answer = await gateway.embed(
        fields.model, fields.input, fields.given("truncate"), fields.dimensions, fields.prompt_name
    )
    vectors = answer.vectors.unpack()
    as_base64 = fields.encoding_format == "base64"

    def content() -> dict[str, object]:
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(vector.data).decode() if as_base64 else vector,
            }
            for index, vector in enumerate(vectors)
        ]
        return {
            "object": "list",
            "data": data,
            "model": fields.model,
            "model_version": str(answer.version),
            "usage": {"prompt_tokens": answer.tokens, "total_tokens": answer.tokens},
        }

    return json_response(await dump_answer(vectors.size + OBJECT_NUMBERS * len(vectors), content))


def _refuse_token_ids(value: object) -> None:
    """They come from OpenAI's tokenizer, and would mean other words to the model."""
    first = value[0] if isinstance(value, list) and value else None
    if type(first[0] if isinstance(first, list) and first else first) is int:
        raise InvalidRequest(
            "input: should be a string or a list of strings, got token ids, which this model's "
            "tokenizer did not make. With LangChain's OpenAIEmbeddings, pass "
            "check_embedding_ctx_length=False."
        )
