"""The replica of a language model. Its engine runs on a thread of its own."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from functools import partial
from typing import Any, NamedTuple

from ray import serve

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import (
    Call,
    Completions,
    DescribeCall,
    Description,
    GenerateCall,
    ScoreCall,
)
from modelyard.core.contracts import LanguageRuntime
from modelyard.core.errors import InvalidRequest, ModelyardError
from modelyard.core.generation import Piece
from modelyard.serve.inbox import Inbox
from modelyard.serve.replica import Replica, as_client_error

# Each part of a stream costs three processes some time. A lone stream sends every token as it
# comes; many streams together send about this many parts, with several tokens in each.
PARTS_PER_SECOND = 60
LONGEST_GATHER_SECONDS = 0.25

Runtime = LanguageRuntime[Any, Any]


class LanguageModel(NamedTuple):
    version: int
    runtime: Runtime


class Generator(Replica[LanguageModel]):
    async def __init__(self, name: str, config: ModelConfig, limits: Limits) -> None:  # type: ignore[misc]
        batched_methods: list[Any] = [self._submit_batched, self._score_batched]
        for method in batched_methods:
            method.set_max_batch_size(config.batch_size)
        await self.start(name, config, limits)

    def wrap(self, version: int, runtime: Any) -> LanguageModel:
        return LanguageModel(version, runtime)

    def check_health(self) -> None:
        for runtime in self.host.runtimes:
            runtime.check_health()

    async def answer_one(self, call: Call) -> object:
        with self.host.lease(call.version) as (version, runtime):
            if isinstance(call, DescribeCall):
                return Description(version, self.host.status.versions)
            if isinstance(call, ScoreCall):
                return await self._score(runtime, call)
            if not isinstance(call, GenerateCall):
                raise InvalidRequest(
                    f"Model {self.name!r} is a language model. It can complete and score text."
                )
            async with aclosing(self._generate(runtime, call, streamed=False)) as parts:
                pieces = [piece async for part in parts for piece in part]
            return Completions(_joined_by_index(pieces), version)

    async def stream(self, call: GenerateCall) -> AsyncGenerator[Completions | ModelyardError]:
        try:
            with self.host.lease(call.version) as (version, runtime):
                async with aclosing(self._generate(runtime, call, streamed=True)) as parts:
                    async for part in parts:
                        yield Completions(_joined_by_index(part), version)
        except Exception as error:
            yield as_client_error(error)

    async def _generate(
        self, runtime: Runtime, call: GenerateCall, streamed: bool
    ) -> AsyncGenerator[list[Piece]]:
        inbox = Inbox()

        def prepare() -> list[Any]:
            requests = enumerate(call.requests)
            return [runtime.prepare(request, partial(inbox.deliver, i)) for i, request in requests]

        jobs = dict(enumerate(await asyncio.to_thread(prepare)))
        try:
            await self._submit_batched((runtime, list(jobs.values())))
            gather_seconds = 0.0  # The first token never waits.
            while jobs:
                pieces = await inbox.collect(gather_seconds if streamed else None)
                for piece in pieces:
                    if piece.finish_reason:
                        del jobs[piece.index]
                yield pieces
                running, _ = runtime.load_factor()
                gather_seconds = min((running - 1) / PARTS_PER_SECOND, LONGEST_GATHER_SECONDS)
        finally:
            for job in jobs.values():
                runtime.cancel(job)

    @serve.batch(batch_wait_timeout_s=0)
    async def _submit_batched(self, items: list[tuple[Runtime, list[Any]]]) -> list[None]:
        # One submission each, since submissions take turns at the slots.
        for runtime, jobs in items:
            runtime.submit(jobs)
        return [None] * len(items)

    async def _score(self, runtime: Runtime, call: ScoreCall) -> list[float]:
        pairs = await asyncio.to_thread(runtime.prepare_pairs, call.inputs, call.targets)
        scores: list[float] = []
        # A batch at a time, so that a large request lets others in and can be cancelled.
        for start in range(0, len(pairs), self.config.batch_size):
            part = await self._score_batched(
                (runtime, pairs[start : start + self.config.batch_size])
            )
            if isinstance(part, ModelyardError):
                raise part
            scores += part
        return scores

    @serve.batch(batch_wait_timeout_s=0)
    async def _score_batched(
        self, items: list[tuple[Runtime, list[Any]]]
    ) -> list[list[float] | ModelyardError]:
        return await asyncio.to_thread(_score_together, items)


def _score_together(items: list[tuple[Runtime, list[Any]]]) -> list[list[float] | ModelyardError]:
    try:
        scores = {runtime: iter(runtime.score(p)) for runtime, p in _by_runtime(items).items()}
        return [[next(scores[runtime]) for _ in pairs] for runtime, pairs in items]
    except Exception as error:
        if len(items) == 1:
            return [as_client_error(error)]
        return [_score_together([item])[0] for item in items]


def _by_runtime(items: Iterable[tuple[Runtime, list[Any]]]) -> dict[Runtime, list[Any]]:
    grouped: dict[Runtime, list[Any]] = defaultdict(list)
    for runtime, entries in items:
        grouped[runtime] += entries
    return grouped


def _joined_by_index(pieces: Iterable[Piece]) -> list[Piece]:
    grouped: dict[int, list[Piece]] = defaultdict(list)
    for piece in pieces:
        grouped[piece.index].append(piece)
    return [Piece.join(grouped[index]) for index in sorted(grouped)]
