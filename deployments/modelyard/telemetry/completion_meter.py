"""The metrics of one completion, taken as its pieces leave the engine."""

import time
from collections.abc import Callable

from modelyard.core.contracts import Sink
from modelyard.core.errors import ModelyardError
from modelyard.core.generation import Piece
from modelyard.telemetry import metrics


class CompletionMeter:
    """A `Sink` in front of another."""

    def __init__(self, labels: tuple[str, str], slots_in_use: Callable[[], int], sink: Sink):
        self._labels, self._slots_in_use, self._sink = labels, slots_in_use, sink
        self._created = time.monotonic()
        self._written = metrics.TOKENS.labels(*labels, "completion")
        self._begun = False

    def __call__(self, item: Piece | ModelyardError) -> None:
        if isinstance(item, Piece):
            self._measure(item, time.monotonic())
        self._sink(item)

    def _measure(self, piece: Piece, now: float) -> None:
        self._written.inc(len(piece.token_ids))
        if not self._begun:
            self._begun = True
            metrics.TOKENS.labels(*self._labels, "prompt").inc(piece.prompt_tokens)
            metrics.QUEUE_SECONDS.labels(*self._labels).observe(piece.admitted_at - self._created)
            metrics.FIRST_TOKEN_SECONDS.labels(*self._labels).observe(now - self._created)
            metrics.BATCH_SIZE.labels(*self._labels).observe(max(self._slots_in_use(), 1))
        if piece.finish_reason:
            metrics.COMPUTE_SECONDS.labels(*self._labels).observe(now - piece.admitted_at)
