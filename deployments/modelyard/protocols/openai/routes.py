"""The OpenAI routes, and the model list."""

import time

from starlette.requests import Request
from starlette.responses import Response

from modelyard.gateway.gateway import Gateway
from modelyard.protocols.openai.chat import create_chat_completion
from modelyard.protocols.openai.completions import create_completion
from modelyard.protocols.openai.embeddings import create_embeddings
from modelyard.protocols.openai.errors import openai_error
from modelyard.protocols.wire.endpoint import endpoint
from modelyard.protocols.wire.json_text import json_response

_STARTED = int(time.time())


def model_card(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "modelyard"}


async def list_models(gateway: Gateway, request: Request) -> Response:
    return json_response({"object": "list", "data": list(map(model_card, gateway.config.models))})


ROUTES = [
    endpoint("POST", "/v1/chat/completions", create_chat_completion, openai_error, "generate"),
    endpoint("POST", "/v1/completions", create_completion, openai_error, "generate"),
    endpoint("POST", "/v1/embeddings", create_embeddings, openai_error, "embed"),
    endpoint("GET", "/v1/models", list_models, openai_error),
]
PATHS = frozenset(route.path for route in ROUTES)
