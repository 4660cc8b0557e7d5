"""A replica's language side. The engine runs on a thread of its own."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import Any

from ray import serve

from modelyard.core.calls import Completions, GenerateCall, ScoreCall
from modelyard.core.contracts import LanguageRuntime
from modelyard.core.errors import ModelyardError
from modelyard.core.generation import Piece
from modelyard.generation.grammar import needs_grammar
from modelyard.hosting.answer_size import check_answer_size, completion_bytes
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.serve.logs import as_client_error
from modelyard.serve.output_queue import OutputQueue
from modelyard.telemetry.completion_meter import CompletionMeter

# Each part of a stream costs three processes some time, on cores that the model would use. So all
# streams together send about this many parts, and one sends no more than a reader can tell apart.
PARTS_PER_SECOND = 60
SHORTEST_GATHER_SECONDS = 0.04
LONGEST_GATHER_SECONDS = 0.25

Runtime = LanguageRuntime[Any, Any]


class Generator:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        # A schema can take a second to compile, and other requests must not queue behind it.
        self._grammar_threads = ThreadPoolExecutor(thread_name_prefix="schema")
        batched_methods: list[Any] = [self._submit_batched, self._score_batched]
        for method in batched_methods:
            method.set_max_batch_size(batch_size)

    async def complete(
        self, model: LoadedModel, call: GenerateCall, max_answer_bytes: float = math.inf
    ) -> Completions:
        async with aclosing(self._generate(model, call, False, max_answer_bytes)) as parts:
            pieces = [piece async for part in parts for piece in part]
        return Completions(_joined_by_index(pieces), model.version)

    async def stream(self, model: LoadedModel, call: GenerateCall) -> AsyncGenerator[Completions]:
        async with aclosing(self._generate(model, call, streamed=True)) as parts:
            async for part in parts:
                yield Completions(_joined_by_index(part), model.version)

    async def _generate(
        self, model: LoadedModel, call: GenerateCall, streamed: bool, most_bytes: float = math.inf
    ) -> AsyncGenerator[list[Piece]]:
        runtime, outputs = model.language, OutputQueue()
        metered = partial(CompletionMeter, model.metric_labels, lambda: runtime.load_factor()[0])

        def prepare() -> list[Any]:
            jobs = [
                runtime.prepare(request, metered(partial(outputs.deliver, index)))
                for index, request in enumerate(call.requests)
            ]
            # Afterwards, since a `max_tokens` that cannot fit the context has a better message.
            check_answer_size(completion_bytes(job.request for job in jobs), most_bytes)
            return jobs

        threads = self._grammar_threads if needs_grammar(call.requests[0]) else None
        jobs = dict(enumerate(await asyncio.get_running_loop().run_in_executor(threads, prepare)))
        try:
            await self._submit_batched((runtime, list(jobs.values())))
            gather_seconds = 0.0  # The first token never waits.
            while jobs:
                pieces = await outputs.collect(gather_seconds if streamed else None)
                for piece in pieces:
                    if piece.finish_reason:
                        del jobs[piece.index]
                yield pieces
                running, _ = runtime.load_factor()
                share = min((running - 1) / PARTS_PER_SECOND, LONGEST_GATHER_SECONDS)
                gather_seconds = max(share, SHORTEST_GATHER_SECONDS)
        finally:
            for job in jobs.values():
                runtime.cancel(job)

    @serve.batch(batch_wait_timeout_s=0)
    async def _submit_batched(self, items: list[tuple[Runtime, list[Any]]]) -> list[None]:
        # One submission each, since submissions take turns at the slots.
        for runtime, jobs in items:
            runtime.submit(jobs)
        return [None] * len(items)

    async def score(self, model: LoadedModel, call: ScoreCall) -> list[float]:
        runtime = model.language
        pairs = await asyncio.to_thread(runtime.prepare_pairs, call.inputs, call.targets)
        scores: list[float] = []
        # A batch at a time, so that a large request lets others in and can be cancelled.
        for start in range(0, len(pairs), self._batch_size):
            part = await self._score_batched((runtime, pairs[start : start + self._batch_size]))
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
