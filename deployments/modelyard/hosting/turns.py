"""Cuts a large request into turns of about equal time, so that small ones get in between."""

import time

import numpy as np

from modelyard.core.calls import Call, RerankCall, TextCall
from modelyard.core.errors import DeadlineExceeded
from modelyard.core.tensors import Tensor

TURN_SECONDS = 0.15
# Until a model's speed is known.
FIRST_TURN_ROWS = 4
# A text's cost is its characters, within these: each has some, and a long one is truncated.
_TEXT_COSTS = 16, 4096
# A request is judged by its own progress, once that is more than noise.
_JUDGED_AFTER_SECONDS = 2.0
_HOPELESS_DEADLINES = 1.5


def row_costs(call: Call, rows: int) -> Tensor:
    """In units that only compare the rows of one signature."""
    if isinstance(call, TextCall) and call.rows == rows:
        query = len(call.query) if isinstance(call, RerankCall) else 0
        return (np.fromiter(map(len, call.texts), np.float64, rows) + query).clip(*_TEXT_COSTS)
    return np.full(rows, max(call.size / rows, 1))


class Speed:
    """How much of one signature's cost fits in a turn, by its last large batch."""

    def __init__(self) -> None:
        self._turn_cost: float | None = None

    def record(self, cost: float, seconds: float) -> None:
        self._turn_cost = cost * TURN_SECONDS / max(seconds, 1e-6)

    def rows_for_turn(self, costs: Tensor, multiple: int | None) -> int:
        """How many of these rows. A power of two needs no padding, nor does a fixed `multiple`."""
        rows = FIRST_TURN_ROWS
        if self._turn_cost is not None:
            rows = int(np.searchsorted(costs.cumsum(), self._turn_cost, "right"))
        if rows >= len(costs):
            return len(costs)
        rows = (
            max(rows // multiple, 1) * multiple if multiple else 1 << max(rows.bit_length() - 1, 0)
        )
        return min(rows, len(costs))


class Forecast:
    """Ends a request that cannot make its deadline, before it has taken all that time."""

    def __init__(self, deadline_seconds: float) -> None:
        self._deadline_seconds = deadline_seconds
        self._first: tuple[float, float] | None = None

    def check(self, cost_left: float) -> None:
        """After each turn. The first is not timed, since it may have compiled."""
        now = time.monotonic()
        since, cost_then = self._first = self._first or (now, cost_left)
        if now - since < _JUDGED_AFTER_SECONDS:
            return
        seconds_left = cost_left * (now - since) / (cost_then - cost_left)
        if seconds_left > _HOPELESS_DEADLINES * self._deadline_seconds:
            raise DeadlineExceeded(
                f"This request would take about {seconds_left:,.0f} s, and has "
                f"{self._deadline_seconds:g} s (limits.deadline_seconds). "
                "Send fewer rows, or run a file of them with `modelyard infer`."
            )
