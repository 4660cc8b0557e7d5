"""Every call that a client can make to a model, whatever protocol it came in."""

import asyncio
import math
from collections.abc import AsyncGenerator
from contextvars import ContextVar
from functools import partial
from typing import cast

import numpy as np

from modelyard.config.decoding import DecodingOptions
from modelyard.core.calls import (
    Classifications,
    ClassifyCall,
    Completions,
    DescribeCall,
    Description,
    EmbedCall,
    Embeddings,
    Entity,
    GenerateCall,
    LabelScore,
    PairScores,
    PredictCall,
    Prediction,
    Ranked,
    RerankCall,
    ScoreCall,
    SimilarityCall,
    TagCall,
    VersionChoice,
)
from modelyard.core.errors import InvalidRequest
from modelyard.gateway.arguments import (
    as_count,
    as_flag,
    as_optional_count,
    as_prompts,
    as_text,
    as_texts,
    check_rows,
)
from modelyard.gateway.monitor import OBSERVE_SECONDS as OBSERVE_SECONDS
from modelyard.gateway.monitor import PROBE_SECONDS as PROBE_SECONDS
from modelyard.gateway.monitor import PROBE_STALE_SECONDS as PROBE_STALE_SECONDS
from modelyard.gateway.monitor import Monitor
from modelyard.gateway.monitor import Observed as Observed
from modelyard.gateway.pinned_route import PinnedRoute
from modelyard.gateway.route import Route

# Fewer become objects in less time than a thread's hand-over is worth.
_INLINE_LABELS = 2000
_TOP_LABELS = 5

caller = ContextVar("caller", default="")
"""Stands for the request's API key. A cached prefix's speed would tell of another key's text."""


class Gateway(Monitor):
    """Arguments typed `object` come straight from a client, and are checked here.

    An option that is None takes the model's default.
    """

    async def embed(
        self,
        model: str,
        texts: object,
        truncate: object = None,
        dimensions: object = None,
        prompt_name: object = None,
    ) -> Embeddings:
        def call() -> EmbedCall:
            prompt = self._given(model, "prompt_name", prompt_name)
            return EmbedCall(
                self._texts("input", texts),
                self._truncates(model, truncate),
                as_optional_count("dimensions", self._given(model, "dimensions", dimensions)),
                None if prompt is None else as_text("prompt_name", prompt),
            )

        return cast(Embeddings, await self._open_route(model).call("embed", call))

    async def similarity(
        self, model: str, query: object, candidates: object, truncate: object = None
    ) -> list[float]:
        def call() -> SimilarityCall:
            texts = (*self._texts("candidates", candidates), as_text("query", query))
            return SimilarityCall(texts, self._truncates(model, truncate))

        answer = await self._open_route(model).call("similarity", call)
        if isinstance(answer, PairScores):
            return cast(list[float], answer.scores.unpack().tolist())
        vectors = answer.vectors.unpack()
        lengths = np.linalg.norm(vectors, axis=1).clip(min=1e-12)
        cosines = vectors[:-1] @ vectors[-1] / (lengths[:-1] * lengths[-1])
        return cast(list[float], cosines.clip(-1, 1).tolist())

    async def classify(
        self, model: str, texts: object, top_k: object = None, truncate: object = None
    ) -> list[list[LabelScore]]:
        answer = await self.classifications(model, texts, top_k, truncate)
        is_small = math.prod(answer.scores.shape) < _INLINE_LABELS
        return answer.rows() if is_small else await asyncio.to_thread(answer.rows)

    async def classifications(
        self, model: str, texts: object, top_k: object, truncate: object
    ) -> Classifications:
        def call() -> ClassifyCall:
            count = as_count("top_k", self._given(model, "top_k", top_k, _TOP_LABELS))
            return ClassifyCall(
                self._texts("input", texts), self._truncates(model, truncate), count
            )

        return cast(Classifications, await self._open_route(model).call("classify", call))

    async def rerank(
        self,
        model: str,
        query: object,
        documents: object,
        top_n: object = None,
        truncate: object = None,
        max_tokens_per_doc: object = None,
    ) -> tuple[list[Ranked], int]:
        """The ranking, and how many tokens the model read."""
        top_n = self._given(model, "top_n", top_n)

        def call() -> RerankCall:
            as_optional_count("top_n", top_n)
            return RerankCall(
                self._texts("documents", documents),
                self._truncates(model, truncate),
                as_text("query", query),
                as_optional_count("max_tokens_per_doc", max_tokens_per_doc),
            )

        answer: PairScores = await self._open_route(model).call("rerank", call)
        return answer.ranking(cast(int | None, top_n)), answer.tokens

    async def tag(self, model: str, texts: object, truncate: object = None) -> list[list[Entity]]:
        def call() -> TagCall:
            return TagCall(self._texts("input", texts), self._truncates(model, truncate))

        return cast(list[list[Entity]], await self._open_route(model).call("tag", call))

    async def predict(self, model: str, unchecked: PredictCall) -> Prediction:
        def call() -> PredictCall:
            check_rows("inputs", unchecked.rows, self.limits)
            return unchecked

        return cast(Prediction, await self._open_route(model).call("predict", call))

    async def describe(self, model: str, version: VersionChoice = None) -> Description:
        call = partial(DescribeCall, version=version)
        return cast(Description, await self._open_route(model).call("describe", call))

    async def generate(
        self, model: str, prompt: object, options: DecodingOptions, version: VersionChoice = None
    ) -> Completions:
        call = partial(self._generation, model, prompt, options, version)
        return cast(Completions, await self._open_route(model).call("generate", call))

    def stream(
        self, model: str, prompt: object, options: DecodingOptions, version: VersionChoice = None
    ) -> AsyncGenerator[Completions]:
        """Close the stream when done with it: that frees its slots."""
        return self._open_route(model).stream(
            partial(self._generation, model, prompt, options, version)
        )

    async def score(self, model: str, inputs: object, targets: object) -> list[float]:
        def call() -> ScoreCall:
            pairs = ScoreCall(self._texts("inputs", inputs), self._texts("targets", targets))
            if len(pairs.inputs) != len(pairs.targets):
                raise InvalidRequest(
                    f"targets: should be one for each of the {len(pairs.inputs)} inputs, "
                    f"got {len(pairs.targets)}"
                )
            return pairs

        return cast(list[float], await self._open_route(model).call("score", call))

    def _open_route(self, model: object) -> Route | PinnedRoute:
        self.check_running()
        route, version = self.named(model)
        return route if version is None else PinnedRoute(route, version)

    def _given(self, model: str, field: str, value: object, otherwise: object = None) -> object:
        """The caller's value, or else the model's default."""
        return self.named(model)[0].defaults.get(field, otherwise) if value is None else value

    def _truncates(self, model: str, truncate: object) -> bool:
        return as_flag("truncate", self._given(model, "truncate", truncate, False))

    def _texts(self, field: str, value: object) -> tuple[str, ...]:
        return as_texts(field, value, self.limits)

    def _generation(
        self, model: str, prompt: object, options: DecodingOptions, version: VersionChoice
    ) -> GenerateCall:
        options = options.with_defaults(self.named(model)[0].defaults)
        prompts = as_prompts(prompt, self.limits)
        check_rows("prompt times n", len(prompts) * options.n, self.limits)
        return GenerateCall(options.choices(prompts, caller.get()), version=version)
