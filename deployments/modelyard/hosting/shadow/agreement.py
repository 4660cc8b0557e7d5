"""How one load of a candidate has agreed with the live versions."""

import threading
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from modelyard.comparison import Summary, Tolerances, compare_answers
from modelyard.comparison.embeddings import neighbour_overlap
from modelyard.comparison.outcome import Outcome
from modelyard.core.calls import PairScores, SimilarityCall
from modelyard.core.status import Measured, ShadowStatus
from modelyard.core.tensors import PackedTensor, Tensor
from modelyard.hosting.exchange import Exchange, similarities

OVERLAP_ROWS = 100
"""Neighbours are compared within each run of so many embeddings."""
_OUTCOMES = {"same": "agreed", "different": "differed", "unknown": "undecided"}


class Agreement:
    """One thread at a time calls `compare`; any may call the rest."""

    def __init__(self, tolerances: Tolerances) -> None:
        self._tolerances = tolerances
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._summaries: dict[str, Summary] = defaultdict(Summary)
        self._last_failure: str | None = None
        self._vectors: list[tuple[Tensor, Tensor]] = []

    def compare(self, live: Exchange, answer: Any) -> str:
        """Gives the outcome, which it does not count."""
        answers = [live.answer, answer]
        if isinstance(live.call, SimilarityCall):  # Its caller sees no vectors.
            answers = [PairScores(PackedTensor.pack(similarities(one)), 0) for one in answers]
        outcome = compare_answers(answers[0], answers[1], self._tolerances)
        if live.task == "embed" and (overlap := self._overlap(live, answer)) is not None:
            outcome = replace(outcome, measures={**outcome.measures, "neighbour_overlap": overlap})
        self._add(live.task, outcome)
        return _OUTCOMES[outcome.verdict]

    def count(self, outcome: str, failure: str | None = None) -> None:
        with self._lock:
            self._counts[outcome] += 1
            self._last_failure = failure or self._last_failure

    def fill(self, status: ShadowStatus) -> ShadowStatus:
        with self._lock:
            measures = {
                task: {name: Measured(**vars(one)) for name, one in summary.measures.items()}
                for task, summary in self._summaries.items()
            }
            counts: dict[str, Any] = dict(self._counts)
            return replace(status, measures=measures, last_failure=self._last_failure, **counts)

    def _add(self, task: str, outcome: Outcome) -> None:
        with self._lock:
            self._summaries[task].add(outcome)

    def _overlap(self, live: Exchange, answer: Any) -> float | None:
        """None until a run is full."""
        room = OVERLAP_ROWS - len(self._vectors)
        ours, theirs = (one.vectors.unpack()[:room].copy() for one in (live.answer, answer))
        widths = ours.shape[1:], theirs.shape[1:]
        if self._vectors and widths != tuple(one.shape for one in self._vectors[0]):
            self._vectors = []
        self._vectors += zip(ours, theirs, strict=True)
        if len(self._vectors) < OVERLAP_ROWS:
            return None
        (a, b), self._vectors = map(np.stack, zip(*self._vectors, strict=True)), []
        return neighbour_overlap(a, b)
