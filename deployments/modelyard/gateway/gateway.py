"""Every operation that a client can ask for, whatever protocol it came in."""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import cast

import numpy as np

from modelyard.config.decoding import DecodingOptions
from modelyard.config.schema import ClusterConfig
from modelyard.core.calls import (
    Classifications,
    ClassifyCall,
    Completions,
    DescribeCall,
    Description,
    EmbedCall,
    Embeddings,
    GenerateCall,
    LabelScore,
    PredictCall,
    Prediction,
    ScoreCall,
    VersionChoice,
)
from modelyard.core.errors import InvalidRequest, NotFound, excerpt
from modelyard.core.status import ModelStatus
from modelyard.core.versions import ONLY_VERSION
from modelyard.gateway.arguments import as_flag, as_prompts, as_text, as_texts, check_rows
from modelyard.gateway.backend import Backend
from modelyard.gateway.large_work import off_loop_if_large
from modelyard.gateway.route import Route
from modelyard.sources.versions import list_versions

StatusReader = Callable[[], Awaitable[dict[str, ModelStatus]]]


class Gateway:
    """Arguments typed `object` come straight from a client, and are checked here."""

    def __init__(
        self, config: ClusterConfig, backends: Mapping[str, Backend], status: StatusReader
    ) -> None:
        self.config = config
        self.limits = config.limits
        self.status = status
        self._routes = {
            name: Route(name, model, config.limits, backends[name])
            for name, model in config.models.items()
        }

    def route(self, model: object) -> Route:
        if not isinstance(model, str) or model not in self._routes:
            known = ", ".join(self._routes)
            raise NotFound(f"There is no model {excerpt(model)}. The models are: {known}.")
        return self._routes[model]

    async def embed(self, model: str, texts: object, truncate: bool = False) -> Embeddings:
        route = self.route(model)
        call = EmbedCall(as_texts("input", texts, self.limits), as_flag("truncate", truncate))
        return cast(Embeddings, await route.call(call))

    async def similarity(
        self, model: str, query: object, candidates: object, truncate: bool = False
    ) -> list[float]:
        route = self.route(model)
        # The query goes last, so that an error's index is the candidate's own.
        texts = (*as_texts("candidates", candidates, self.limits), as_text("query", query))
        call = EmbedCall(texts, as_flag("truncate", truncate))
        vectors = (await route.call(call)).vectors.unpack()
        lengths = np.linalg.norm(vectors, axis=1).clip(min=1e-12)
        cosines = vectors[:-1] @ vectors[-1] / (lengths[:-1] * lengths[-1])
        return cast(list[float], cosines.clip(-1, 1).tolist())

    async def classify(
        self, model: str, texts: object, top_k: object = 5, truncate: bool = False
    ) -> list[list[LabelScore]]:
        route = self.route(model)
        if type(top_k) is not int or top_k < 1:
            raise InvalidRequest(f"top_k: should be an integer above 0, got {excerpt(top_k)}")
        call = ClassifyCall(
            as_texts("input", texts, self.limits), as_flag("truncate", truncate), top_k
        )
        answer: Classifications = await route.call(call)
        return await off_loop_if_large(math.prod(answer.scores.shape), answer.rows)

    async def predict(self, model: str, call: PredictCall) -> Prediction:
        route = self.route(model)
        check_rows("inputs", call.rows, self.limits)
        return cast(Prediction, await route.call(call))

    async def describe(self, model: str, version: VersionChoice = None) -> Description:
        return cast(Description, await self.route(model).call(DescribeCall(version=version)))

    async def generate(
        self, model: str, prompt: object, options: DecodingOptions, version: VersionChoice = None
    ) -> Completions:
        route = self.route(model)
        return cast(Completions, await route.call(self._generation(prompt, options, version)))

    def stream(
        self, model: str, prompt: object, options: DecodingOptions, version: VersionChoice = None
    ) -> AsyncGenerator[Completions]:
        """Close the stream when done with it: that frees its slots."""
        return self.route(model).stream(self._generation(prompt, options, version))

    async def score(self, model: str, inputs: object, targets: object) -> list[float]:
        route = self.route(model)
        call = ScoreCall(
            as_texts("inputs", inputs, self.limits), as_texts("targets", targets, self.limits)
        )
        if len(call.inputs) != len(call.targets):
            raise InvalidRequest(
                f"targets: should be one for each of the {len(call.inputs)} inputs, "
                f"got {len(call.targets)}"
            )
        return cast(list[float], await route.call(call))

    async def unready_models(self) -> dict[str, ModelStatus]:
        """Those that should be running, and cannot answer."""
        return {
            name: status
            for name, status in (await self.status()).items()
            if self.config.models[name].min_replicas and status.state != "ready"
        }

    async def expected_versions(self, model: str) -> list[int]:
        """The versions that a model with no replica would load."""
        config = self.route(model).config
        available = await asyncio.to_thread(list_versions, config.source) or [ONLY_VERSION]
        candidates = config.versions.candidates(available)
        pinned = config.pinned_versions.intersection(candidates)
        return sorted(pinned.union(candidates[: config.versions.latest]))

    def _generation(
        self, prompt: object, options: DecodingOptions, version: VersionChoice
    ) -> GenerateCall:
        prompts = as_prompts(prompt, self.limits)
        check_rows("prompt times n", len(prompts) * options.n, self.limits)
        return GenerateCall(options.requests(prompts), version=version)
