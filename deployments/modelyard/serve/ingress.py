"""The one deployment that clients reach: HTTP routes, and the methods of the Python handle."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle
from starlette.types import ASGIApp

from modelyard.config.decoding import DecodingOptions
from modelyard.config.mistakes import parse_request
from modelyard.config.schema import ClusterConfig
from modelyard.core.calls import LabelScore, PredictCall, VersionChoice
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.generation import Piece
from modelyard.core.tensors import Tensor, Tensors
from modelyard.gateway.arguments import as_tensors
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.http_app import build_http_app
from modelyard.serve.grpc_ingress import GrpcIngress
from modelyard.serve.handle_backend import HandleBackend
from modelyard.serve.logs import log_through_serve
from modelyard.serve.status_board import read_status


class Ingress(GrpcIngress):
    def __init__(self, config: ClusterConfig, handles: Mapping[str, DeploymentHandle[Any]]):
        log_through_serve()
        application = serve.get_replica_context().app_name
        self._gateway = Gateway(
            config,
            {name: HandleBackend(name, handle) for name, handle in handles.items()},
            lambda: asyncio.to_thread(read_status, application, config),
        )

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return build_http_app(self._gateway)

    async def embed(self, model: str, texts: Sequence[str], truncate: bool = False) -> Tensor:
        return (await self._gateway.embed(model, texts, truncate)).vectors.unpack().copy()

    async def similarity(
        self, model: str, query: str, candidates: Sequence[str], truncate: bool = False
    ) -> list[float]:
        return await self._gateway.similarity(model, query, candidates, truncate)

    async def classify(
        self, model: str, texts: Sequence[str], top_k: int = 5, truncate: bool = False
    ) -> list[list[LabelScore]]:
        return await self._gateway.classify(model, texts, top_k, truncate)

    async def predict(
        self,
        model: str,
        inputs: Any,
        signature: str | None = None,
        version: VersionChoice = None,
    ) -> Tensors:
        for field, value, kinds in (("signature", signature, str), ("version", version, int | str)):
            if value is not None and not isinstance(value, kinds):
                raise InvalidRequest(f"{field}: should name one, got {excerpt(value)}")
        if isinstance(version, str) and version.isdecimal():
            version = int(version)
        call = PredictCall(as_tensors(inputs), signature, version=version)
        outputs = (await self._gateway.predict(model, call)).outputs
        return {name: tensor.unpack().copy() for name, tensor in outputs.items()}

    async def generate(self, model: str, prompt: Any, **options: Any) -> Piece | list[Piece]:
        """A list comes back where the call asks for one: a list of prompts, or `n` above 1."""
        decoding = parse_request(DecodingOptions, options)
        pieces = (await self._gateway.generate(model, prompt, decoding)).pieces
        one_prompt = isinstance(prompt, str) or not isinstance(prompt[0], str | list | tuple)
        return pieces[0] if one_prompt and len(pieces) == 1 else pieces

    async def stream(self, model: str, prompt: Any, **options: Any) -> AsyncIterator[Piece]:
        decoding = parse_request(DecodingOptions, options)
        async with aclosing(self._gateway.stream(model, prompt, decoding)) as parts:
            async for part in parts:
                for piece in part.pieces:
                    yield piece

    async def score(self, model: str, inputs: Sequence[str], targets: Sequence[str]) -> list[float]:
        return await self._gateway.score(model, inputs, targets)
