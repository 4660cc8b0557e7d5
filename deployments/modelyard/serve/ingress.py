"""The one deployment that clients reach: HTTP routes, and the methods of the Python handle."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle
from starlette.types import ASGIApp

from modelyard.config.chat import is_conversation, parse_chat
from modelyard.config.decoding import DecodingOptions
from modelyard.config.mistakes import parse_request
from modelyard.config.schema import ClusterConfig
from modelyard.core.calls import Entity, LabelScore, Ranked, VersionChoice
from modelyard.core.generation import Piece
from modelyard.core.status import ModelStatus
from modelyard.core.tensors import Tensor, Tensors
from modelyard.gateway.arguments import as_predict_call
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.pipelines import run_pipeline
from modelyard.protocols.hot_routes import HotRoutes
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.serve.discovery import Discovery
from modelyard.serve.garbage import collect_less_often
from modelyard.serve.grpc_ingress import GrpcIngress
from modelyard.serve.logs import log_through_serve
from modelyard.serve.metrics_store import MetricsStore
from modelyard.serve.notices import Notices
from modelyard.serve.pool_status import read_members, read_pools
from modelyard.serve.scheduling import take_turns
from modelyard.serve.status_store import read_statuses

logger = logging.getLogger(__name__)


class Ingress(GrpcIngress):
    async def __init__(  # type: ignore[misc]
        self, config: ClusterConfig, handles: Mapping[str, DeploymentHandle[Any]]
    ) -> None:
        """`handles` names the models of its own application. Serve is asked for all the rest."""
        log_through_serve()
        collect_less_often()
        take_turns()
        self._keys = ApiKeys.from_environment()
        notices = Notices(self._keys.required)
        observer = Observer(
            self._statuses,
            MetricsStore().read,
            lambda: notices.warnings + self._discovery.pooled.warnings,
            lambda: read_pools(self._discovery.pooled.pools),
        )
        self._gateway = Gateway(config.model_copy(update={"models": {}}), {}, observer)
        self._accounted = self._gateway.outcomes.of_handle_call
        self._http_app = build_http_app(self._gateway, self._keys)
        self.hot_routes = HotRoutes(self._http_app, self._keys)
        application = serve.get_replica_context().app_name
        self._discovery = Discovery(self._gateway, application, handles, notices.inspect)
        await self._discovery.start()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self._http_app

    async def stop(self, seconds: float) -> None:
        """For the end of the whole cluster: this replica refuses requests from now on."""
        logger.info("The cluster is stopping. Open requests have %g s.", seconds)
        await self._gateway.stop(seconds)
        await asyncio.to_thread(self._gateway.outcomes.flush)

    def __del__(self) -> None:
        """Serve calls this once the replica has drained."""
        if hasattr(self, "_gateway"):
            self._gateway.outcomes.flush()

    async def embed(
        self,
        model: str,
        texts: Sequence[str],
        truncate: bool | None = None,
        dimensions: int | None = None,
        prompt_name: str | None = None,
    ) -> Tensor:
        with self._accounted("embed", model):
            answer = await self._gateway.embed(model, texts, truncate, dimensions, prompt_name)
            return answer.vectors.unpack().copy()

    async def similarity(
        self, model: str, query: str, candidates: Sequence[str], truncate: bool | None = None
    ) -> list[float]:
        with self._accounted("similarity", model):
            return await self._gateway.similarity(model, query, candidates, truncate)

    async def classify(
        self,
        model: str,
        texts: Sequence[str],
        top_k: int | None = None,
        truncate: bool | None = None,
    ) -> list[list[LabelScore]]:
        with self._accounted("classify", model):
            return await self._gateway.classify(model, texts, top_k, truncate)

    async def rerank(
        self,
        model: str,
        query: str,
        documents: Sequence[str],
        top_n: int | None = None,
        truncate: bool | None = None,
    ) -> list[Ranked]:
        with self._accounted("rerank", model):
            return (await self._gateway.rerank(model, query, documents, top_n, truncate))[0]

    async def tag(
        self, model: str, texts: Sequence[str], truncate: bool | None = None
    ) -> list[list[Entity]]:
        with self._accounted("tag", model):
            return await self._gateway.tag(model, texts, truncate)

    async def predict(
        self,
        model: str,
        inputs: Any,
        signature: str | None = None,
        version: VersionChoice = None,
    ) -> Tensors:
        with self._accounted("predict", model):
            call = as_predict_call(inputs, signature, version)
            outputs = (await self._gateway.predict(model, call)).outputs
            return {name: tensor.unpack().copy() for name, tensor in outputs.items()}

    async def generate(self, model: str, prompt: Any, **options: Any) -> Piece | list[Piece]:
        """A list comes back where the call asks for one: a list of prompts, or `n` above 1."""
        with self._accounted("generate", model):
            decoding = parse_request(DecodingOptions, options)
            pieces = (await self._gateway.generate(model, prompt, decoding)).pieces
            one_prompt = isinstance(prompt, str) or not isinstance(prompt[0], str | list | tuple)
            return pieces[0] if one_prompt and len(pieces) == 1 else pieces

    async def chat(self, model: str, messages: Any, **options: Any) -> Piece | list[Piece]:
        with self._accounted("generate", model):
            pieces = (await self._gateway.generate(model, *parse_chat(messages, options))).pieces
            return pieces[0] if len(pieces) == 1 else pieces

    async def stream(self, model: str, prompt: Any, **options: Any) -> AsyncIterator[Piece]:
        """Given messages for a prompt, it streams a chat's answer."""
        with self._accounted("generate", model):
            decoding: DecodingOptions
            if is_conversation(prompt):
                prompt, decoding = parse_chat(prompt, options)
            else:
                decoding = parse_request(DecodingOptions, options)
            async with aclosing(self._gateway.stream(model, prompt, decoding)) as parts:
                async for part in parts:
                    for piece in part.pieces:
                        yield piece

    async def score(self, model: str, inputs: Sequence[str], targets: Sequence[str]) -> list[float]:
        with self._accounted("score", model):
            return await self._gateway.score(model, inputs, targets)

    async def pipeline(self, name: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with self._accounted("pipeline"):
            return (await run_pipeline(self._gateway, name, inputs)).outputs

    def _statuses(self) -> dict[str, ModelStatus]:
        served = self._discovery.served
        statuses = read_statuses({n: (one.deployed, one.route.config) for n, one in served.items()})
        for name, status in statuses.items():
            # A model that has just recovered is refused until discovery's next look.
            if status.state == "ready" and served[name].route.is_refusing:
                statuses[name] = replace(status, state="loading")
        pooled = self._discovery.pooled
        return statuses | read_members(pooled.pools, pooled.members)
