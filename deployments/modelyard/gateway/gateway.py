"""Every operation that a client can ask for, whatever protocol it came in."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar, cast

import numpy as np

from modelyard.config.decoding import DecodingOptions
from modelyard.config.schema import ClusterConfig, ModelConfig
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
from modelyard.core.errors import InvalidRequest, ModelUnavailable, NotFound, excerpt
from modelyard.core.status import ModelStatus
from modelyard.core.versions import ONLY_VERSION
from modelyard.gateway.arguments import (
    as_count,
    as_flag,
    as_optional_count,
    as_prompts,
    as_text,
    as_texts,
    check_rows,
)
from modelyard.gateway.backend import Backend, Observer
from modelyard.gateway.route import Route
from modelyard.sources.versions import list_versions
from modelyard.telemetry import metrics
from modelyard.telemetry.exposition import ClusterMetrics

OBSERVE_SECONDS = 30.0
PROBE_SECONDS = 0.5
PROBE_STALE_SECONDS = 120.0
_STOP_POLL_SECONDS = 0.1
_LAST_WRITE_SECONDS = 0.5
# Fewer become objects in less time than a thread's hand-over is worth.
_INLINE_LABELS = 2000
_TOP_LABELS = 5

_admitted = ContextVar("admitted", default=False)
caller = ContextVar("caller", default="")
"""Stands for the request's API key. A cached prefix's speed would tell of another key's text."""

Observed = TypeVar("Observed")


class Gateway:
    """Arguments typed `object` come straight from a client, and are checked here.

    An option that is None takes the model's default.
    """

    def __init__(
        self, config: ClusterConfig, backends: Mapping[str, Backend], observer: Observer
    ) -> None:
        self.config = config.model_copy(update={"models": {}})
        """Its models are those that are served now."""
        self.limits = config.limits
        self.stopping = False
        self._observer = observer
        self._observing = ThreadPoolExecutor(4, thread_name_prefix="observer")
        self._last_statuses: tuple[float, dict[str, ModelStatus]] = -math.inf, {}
        self._routes: dict[str, Route] = {}
        self._removed: list[Route] = []
        """Until their last open request ends."""
        for name, model in config.models.items():
            self.add(name, model, backends[name])

    def add(self, name: str, config: ModelConfig, backend: Backend) -> Route:
        route = self._routes[name] = Route(name, config, self.limits, backend)
        self.config.models[name] = config
        metrics.OPEN_REQUESTS.labels(name).set_function(partial(self._open_requests, name))
        return route

    def configure(self, name: str, config: ModelConfig) -> None:
        if config != self.config.models[name]:
            self._routes[name].configure(config)
            self.config.models[name] = config

    def remove(self, name: str) -> None:
        """Its open requests go on."""
        self._removed.append(self._routes.pop(name))
        del self.config.models[name]

    def forget(self, route: Route) -> None:
        """A removed route, which has no open request left."""
        self._removed.remove(route)
        if all(other.name != route.name for other in self._all_routes()):
            metrics.OPEN_REQUESTS.remove(route.name)

    def route(self, model: object) -> Route:
        if not isinstance(model, str) or model not in self._routes:
            known = ", ".join(self._routes) or "none"
            raise NotFound(f"There is no model {excerpt(model)}. The models are: {known}.")
        return self._routes[model]

    def check_running(self) -> None:
        if self.stopping and not _admitted.get():
            raise ModelUnavailable("The cluster is stopping, and takes no new requests.")

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """For a request of several calls, so that a stop does not refuse its later ones."""
        self.check_running()
        token = _admitted.set(True)
        try:
            yield
        finally:
            _admitted.reset(token)

    async def stop(self, seconds: float) -> None:
        """Refuses new requests. Returns once the open ones have ended, or been failed."""
        self.stopping = True
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(_STOP_POLL_SECONDS)
            if not any(route.open_requests for route in self._all_routes()):
                break
        for route in self._all_routes():
            route.refuse(ModelUnavailable("The cluster stopped before this request had ended."))
        # A route is done with a request just before its answer is written.
        await asyncio.sleep(_LAST_WRITE_SECONDS)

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

    async def status(self) -> dict[str, ModelStatus]:
        return await self._observe(self._read_statuses)

    async def status_for_probe(self) -> dict[str, ModelStatus]:
        """A probe has little patience, so on a slow control plane it gets the last reading."""
        read_at, last = self._last_statuses
        if time.monotonic() - read_at < PROBE_STALE_SECONDS and last.keys() == self._routes.keys():
            with suppress(TimeoutError):
                return await asyncio.wait_for(self.status(), PROBE_SECONDS)
            return last
        return await self.status()

    async def status_of(self, model: str) -> ModelStatus:
        self.route(model)
        if (status := (await self.status_for_probe()).get(model)) is None:
            raise NotFound(f"Model {model!r} has been removed.")
        return status

    async def warnings(self) -> list[str]:
        return await self._observe(self._observer.warnings)

    async def metrics(self) -> ClusterMetrics:
        snapshots = await self._observe(self._observer.snapshots)
        return ClusterMetrics(snapshots, await self.status())

    async def unready_models(self) -> dict[str, ModelStatus]:
        """Those that should be running, and cannot answer."""
        statuses = await self.status_for_probe()
        return {
            name: statuses[name]
            for name, model in self.config.models.items()
            if model.min_replicas and name in statuses and statuses[name].state != "ready"
        }

    async def is_ready(self) -> bool:
        return not (self.stopping or await self.unready_models())

    async def expected_versions(self, model: str) -> list[int]:
        """The versions that a model with no replica would load."""
        config = self.route(model).config
        available = await asyncio.to_thread(list_versions, config.source) or [ONLY_VERSION]
        candidates = config.versions.candidates(available)
        pinned = config.pinned_versions.intersection(candidates)
        return sorted(pinned.union(candidates[: config.versions.latest]))

    def _read_statuses(self) -> dict[str, ModelStatus]:
        statuses = self._observer.statuses()
        self._last_statuses = time.monotonic(), statuses
        return statuses

    async def _observe(self, read: Callable[[], Observed]) -> Observed:
        """On threads of its own, so that a stuck control plane holds up no answer of a model's."""
        reading = asyncio.get_running_loop().run_in_executor(self._observing, read)
        try:
            return await asyncio.wait_for(reading, OBSERVE_SECONDS)
        except TimeoutError:
            raise ModelUnavailable(
                f"Ray's control plane did not answer in {OBSERVE_SECONDS:g} s. Models still do."
            ) from None

    def _open_route(self, model: object) -> Route:
        self.check_running()
        return self.route(model)

    def _all_routes(self) -> list[Route]:
        return [*self._routes.values(), *self._removed]

    def _open_requests(self, name: str) -> int:
        return sum(route.open_requests for route in self._all_routes() if route.name == name)

    def _given(self, model: str, field: str, value: object, otherwise: object = None) -> object:
        """The caller's value, or else the model's default."""
        return self.route(model).defaults.get(field, otherwise) if value is None else value

    def _truncates(self, model: str, truncate: object) -> bool:
        return as_flag("truncate", self._given(model, "truncate", truncate, False))

    def _texts(self, field: str, value: object) -> tuple[str, ...]:
        return as_texts(field, value, self.limits)

    def _generation(
        self, model: str, prompt: object, options: DecodingOptions, version: VersionChoice
    ) -> GenerateCall:
        options = options.with_defaults(self.route(model).defaults)
        prompts = as_prompts(prompt, self.limits)
        check_rows("prompt times n", len(prompts) * options.n, self.limits)
        return GenerateCall(options.choices(prompts, caller.get()), version=version)
