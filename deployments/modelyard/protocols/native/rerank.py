"""Reranking, as Cohere's clients of both versions and Jina's ask for it."""

import uuid
from typing import Any

from pydantic import Field, SkipValidation
from starlette.requests import Request
from starlette.responses import Response

from modelyard.config.decoding import RequestFields
from modelyard.core.errors import InvalidRequest, ModelyardError, excerpt
from modelyard.gateway.arguments import check_rows
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.wire.body import read_fields
from modelyard.protocols.wire.endpoint import endpoint
from modelyard.protocols.wire.json_text import json_response
from modelyard.protocols.wire.large_answers import OBJECT_NUMBERS, dump_answer


class RerankRequest(RequestFields):
    model: str
    query: str
    documents: SkipValidation[list[str | dict[str, Any]]]
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = False
    truncate: bool = False
    truncation: bool = Field(False, description="The same as truncate.")
    max_tokens_per_doc: int | None = Field(None, ge=1, description="Implies truncate.")
    max_chunks_per_doc: int | None = Field(
        None, ge=1, description="1 implies truncate. A document is never scored in several chunks."
    )
    rank_fields: list[str] = Field(
        ["text"], min_length=1, max_length=32, description="Of documents that are objects."
    )
    priority: int | None = Field(None, description="Has no effect.")

    @property
    def truncates(self) -> bool | None:
        """Cohere's clients have no `truncate`, and ask for it with their limits."""
        is_limited = self.max_tokens_per_doc is not None or self.max_chunks_per_doc == 1
        is_given = self.model_fields_set & {"truncate", "truncation"}
        return self.truncate or self.truncation or is_limited or (False if is_given else None)


async def rerank(gateway: Gateway, request: Request) -> Response:
    fields = await read_fields(request, gateway.limits, RerankRequest)
    documents = fields.documents
    if not isinstance(documents, list):
        raise InvalidRequest(f"documents: should be a list, got {excerpt(documents)}")
    check_rows("documents", len(documents), gateway.limits)
    names = list(dict.fromkeys(fields.rank_fields))
    texts = [_text_of(document, index, names) for index, document in enumerate(documents)]
    ranking, tokens = await gateway.rerank(
        fields.model, fields.query, texts, fields.top_n, fields.truncates, fields.max_tokens_per_doc
    )

    def content() -> dict[str, object]:
        results = [one._asdict() for one in ranking]
        for result in results if fields.return_documents else ():
            sent, text = documents[result["index"]], texts[result["index"]]
            result["document"] = {"text": text, **(sent if isinstance(sent, dict) else {})}
        return {
            "id": str(uuid.uuid4()),
            "model": fields.model,
            "results": results,
            "usage": {"total_tokens": tokens},
        }

    return json_response(await dump_answer(OBJECT_NUMBERS * len(ranking), content))


def _text_of(document: object, index: int, names: list[str]) -> object:
    """Several fields are read as lines of `name: value`."""
    if not isinstance(document, dict):
        return document
    for name in names:
        if not isinstance(value := document.get(name), str):
            raise InvalidRequest(
                f"documents.{index}: its field {excerpt(name)} should be a string, got "
                f"{excerpt(value)}. rank_fields names the fields to read."
            )
    if len(names) == 1:
        return document[names[0]]
    return "\n".join(f"{name}: {document[name]}" for name in names)


def _error(error: ModelyardError) -> object:
    """Cohere's clients look for `message`, and Jina's for `detail`."""
    return dict.fromkeys(("error", "message", "detail"), str(error))


ROUTES = [
    endpoint("POST", f"/{version}/rerank", rerank, _error, "rerank") for version in ("v1", "v2")
]
