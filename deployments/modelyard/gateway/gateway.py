"""Every operation that a client can ask for, whatever protocol it came in."""

import asyncio
import math
from collections.abc import AsyncGenerator, Mapping
from functools import partial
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
from modelyard.gateway.backend import Backend, Observer
from modelyard.gateway.large_work import off_loop_if_large
from modelyard.gateway.route import Route
from modelyard.sources.versions import list_versions
from modelyard.telemetry.exposition import ClusterMetrics


class Gateway:
    """Arguments typed `object` come straight from a client, and are checked here."""

    def __init__(
        self, config: ClusterConfig, backends: Mapping[str, Backend], observer: Observer
    ) -> None:
        self.config = config
        self.limits = config.limits
        self._observer = observer
        self._routes = {
            name: Route(name, model, config.limits, backends[name])
            for name, model in config.models.items()
        }

    def route(self, model: object) -> Route:
        if not isinstance(model, str) or model not in self._routes:
            known = ", ".join(self._routes)
            raise NotFound(f"There is no model {excerpt(model)}. The models are: {known}.")
        return self._routes[model]

    async def embed(self, model: str, texts: object, truncate: object = False) -> Embeddings:
        def call() -> EmbedCall:
            return EmbedCall(self._texts("input", texts), as_flag("truncate", truncate))

        return cast(Embeddings, await self.route(model).call("embed", call))

    async def similarity(
        self, model: str, query: object, candidates: object, truncate: object = False
    ) -> list[float]:
        def call() -> EmbedCall:
            # The query goes last, so that an error's index is the candidate's own.
            texts = (*self._texts("candidates", candidates), as_text("query", query))
            return EmbedCall(texts, as_flag("truncate", truncate))

        vectors = (await self.route(model).call("similarity", call)).vectors.unpack()
        lengths = np.linalg.norm(vectors, axis=1).clip(min=1e-12)
        cosines = vectors[:-1] @ vectors[-1] / (lengths[:-1] * lengths[-1])
        return cast(list[float], cosines.clip(-1, 1).tolist())

    async def classify(
        self, model: str, texts: object, top_k: object = 5, truncate: object = False
    ) -> list[list[LabelScore]]:
        def call() -> ClassifyCall:
            if type(top_k) is not int or top_k < 1:
                raise InvalidRequest(f"top_k: should be an integer above 0, got {excerpt(top_k)}")
            return ClassifyCall(self._texts("input", texts), as_flag("truncate", truncate), top_k)

        answer: Classifications = await self.route(model).call("classify", call)
        return await off_loop_if_large(math.prod(answer.scores.shape), answer.rows)

    async def predict(self, model: str, unchecked: PredictCall) -> Prediction:
        def call() -> PredictCall:
            check_rows("inputs", unchecked.rows, self.limits)
            return unchecked

        return cast(Prediction, await self.route(model).call("predict", call))

    async def describe(self, model: str, version: VersionChoice = None) -> Description:
        call = partial(DescribeCall, version=version)
        return cast(Description, await self.route(model).call("describe", call))

    async def generate(
        self, model: str, prompt: object, options: DecodingOptions, version: VersionChoice = None
    ) -> Completions:
        call = partial(self._generation, prompt, options, version)
        return cast(Completions, await self.route(model).call("generate", call))

    def stream(
        self, model: str, prompt: object, options: DecodingOptions, version: VersionChoice = None
    ) -> AsyncGenerator[Completions]:
        """Close the stream when done with it: that frees its slots."""
        return self.route(model).stream(partial(self._generation, prompt, options, version))

    async def score(self, model: str, inputs: object, targets: object) -> list[float]:
        def call() -> ScoreCall:
            pairs = ScoreCall(self._texts("inputs", inputs), self._texts("targets", targets))
            if len(pairs.inputs) != len(pairs.targets):
                raise InvalidRequest(
                    f"targets: should be one for each of the {len(pairs.inputs)} inputs, "
                    f"got {len(pairs.targets)}"
                )
            return pairs

        return cast(list[float], await self.route(model).call("score", call))

    async def status(self) -> dict[str, ModelStatus]:
        return await asyncio.to_thread(self._observer.statuses)

    async def metrics(self) -> ClusterMetrics:
        snapshots = await asyncio.to_thread(self._observer.snapshots)
        return ClusterMetrics(snapshots, await self.status())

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

    def _texts(self, field: str, value: object) -> tuple[str, ...]:
        return as_texts(field, value, self.limits)

    def _generation(
        self, prompt: object, options: DecodingOptions, version: VersionChoice
    ) -> GenerateCall:
        prompts = as_prompts(prompt, self.limits)
        check_rows("prompt times n", len(prompts) * options.n, self.limits)
        return GenerateCall(options.requests(prompts), version=version)
