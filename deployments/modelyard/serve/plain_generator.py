"""Completions and scores, with no need of Ray. The engine runs on a thread of its own."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import Any

from modelyard.core.calls import Completions, GenerateCall, ScoreCall
from modelyard.core.contracts import LanguageRuntime
from modelyard.core.generation import Piece
from modelyard.core.timing import Stopwatch
from modelyard.generation.grammar import needs_grammar
from modelyard.hosting.answer_size import check_answer_size, completion_bytes
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.serve.output_queue import OutputQueue
from modelyard.telemetry.completion_meter import CompletionMeter

# Each part of a stream costs three processes some time, on cores that the model would use. So all
# streams together send about this many parts, and one sends no more than a reader can tell apart.
PARTS_PER_SECOND = 60
SHORTEST_GATHER_SECONDS = 0.04
LONGEST_GATHER_SECONDS = 0.25

Runtime = LanguageRuntime[Any, Any]


class PlainGenerator:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        # A schema can take a second to compile, and other requests must not queue behind it.
        self._grammar_threads = ThreadPoolExecutor(thread_name_prefix="schema")

    async def complete(
        self,
        model: LoadedModel,
        call: GenerateCall,
        max_answer_bytes: float = math.inf,
        stopwatch: Stopwatch | None = None,
    ) -> Completions:
        parts = self._generate(model, call, stopwatch or Stopwatch(), False, max_answer_bytes)
        async with aclosing(parts):
            pieces = [piece async for part in parts for piece in part]
        return Completions(joined_by_index(pieces), model.version)

    async def stream(
        self, model: LoadedModel, call: GenerateCall, stopwatch: Stopwatch | None = None
    ) -> AsyncGenerator[Completions]:
        stopwatch = stopwatch or Stopwatch()
        async with aclosing(self._generate(model, call, stopwatch, streamed=True)) as parts:
            async for part in parts:
                yield Completions(joined_by_index(part), model.version, stages=stopwatch.read())

    async def _generate(
        self,
        model: LoadedModel,
        call: GenerateCall,
        stopwatch: Stopwatch,
        streamed: bool,
        most_bytes: float = math.inf,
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
        loop = asyncio.get_running_loop()
        jobs = dict(
            enumerate(await loop.run_in_executor(threads, stopwatch.preprocessing, prepare))
        )
        admitted_at = math.inf
        try:
            await self._submit(runtime, list(jobs.values()))
            gather_seconds = 0.0  # The first token never waits.
            while jobs:
                pieces = await outputs.collect(gather_seconds if streamed else None)
                for piece in pieces:
                    admitted_at = min(admitted_at, piece.admitted_at or math.inf)
                    if piece.finish_reason:
                        del jobs[piece.index]
                stopwatch.compute = max(time.monotonic() - admitted_at, 0)
                yield pieces
                running, _ = runtime.load_factor()
                share = min((running - 1) / PARTS_PER_SECOND, LONGEST_GATHER_SECONDS)
                gather_seconds = max(share, SHORTEST_GATHER_SECONDS)
        finally:
            for job in jobs.values():
                runtime.cancel(job)

    async def score(
        self, model: LoadedModel, call: ScoreCall, stopwatch: Stopwatch | None = None
    ) -> list[float]:
        runtime, stopwatch = model.language, stopwatch or Stopwatch()
        pairs = await asyncio.to_thread(
            stopwatch.preprocessing, runtime.prepare_pairs, call.inputs, call.targets
        )
        scores: list[float] = []
        # A batch at a time, so that a large request lets others in and can be cancelled.
        for start in range(0, len(pairs), self._batch_size):
            batch, seconds = await self._score(runtime, pairs[start : start + self._batch_size])
            scores += batch
            stopwatch.compute += seconds
        return scores

    async def _submit(self, runtime: Runtime, jobs: list[Any]) -> None:
        runtime.submit(jobs)

    async def _score(self, runtime: Runtime, pairs: list[Any]) -> tuple[list[float], float]:
        """Also gives the seconds that their batch took."""
        started = time.monotonic()
        return await asyncio.to_thread(runtime.score, pairs), time.monotonic() - started


def joined_by_index(pieces: Iterable[Piece]) -> list[Piece]:
    grouped: dict[int, list[Piece]] = defaultdict(list)
    for piece in pieces:
        grouped[piece.index].append(piece)
    return [Piece.join(grouped[index]) for index in sorted(grouped)]
