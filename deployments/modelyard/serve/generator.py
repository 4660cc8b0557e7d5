"""A replica's language side, which gathers its callers' work with `serve.batch`."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ray import serve

from modelyard.core.errors import ModelyardError
from modelyard.serve.logs import as_client_error
from modelyard.serve.plain_generator import LONGEST_GATHER_SECONDS as LONGEST_GATHER_SECONDS
from modelyard.serve.plain_generator import PARTS_PER_SECOND as PARTS_PER_SECOND
from modelyard.serve.plain_generator import SHORTEST_GATHER_SECONDS as SHORTEST_GATHER_SECONDS
from modelyard.serve.plain_generator import PlainGenerator
from modelyard.serve.plain_generator import Runtime as Runtime


class Generator(PlainGenerator):
    def __init__(self, batch_size: int) -> None:
        super().__init__(batch_size)
        batched_methods: list[Any] = [self._submit_batched, self._score_batched]
        for method in batched_methods:
            method.set_max_batch_size(batch_size)

    async def _submit(self, runtime: Runtime, jobs: list[Any]) -> None:
        await self._submit_batched((runtime, jobs))

    async def _score(self, runtime: Runtime, pairs: list[Any]) -> tuple[list[float], float]:
        scores, seconds = await self._score_batched((runtime, pairs))
        if isinstance(scores, ModelyardError):
            raise scores
        return list(scores), seconds

    @serve.batch(batch_wait_timeout_s=0)
    async def _submit_batched(self, items: list[tuple[Runtime, list[Any]]]) -> list[None]:
        # One submission each, since submissions take turns at the slots.
        for runtime, jobs in items:
            runtime.submit(jobs)
        return [None] * len(items)

    @serve.batch(batch_wait_timeout_s=0)
    async def _score_batched(
        self, items: list[tuple[Runtime, list[Any]]]
    ) -> list[tuple[list[float] | ModelyardError, float]]:
        started = time.monotonic()
        outcomes = await asyncio.to_thread(_score_together, items)
        seconds = time.monotonic() - started
        return [(outcome, seconds) for outcome in outcomes]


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
