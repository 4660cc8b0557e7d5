"""What a spell of load measured. All times are in seconds."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

NOT_SENT = "not sent"


@dataclass
class Run:
    """The lists of times, and the tokens, are of successes alone."""

    seconds: float = 0.0
    """To the end of sending, or to the last answer. One request's timeout would dwarf the rest."""
    starts: list[float] = field(default_factory=list)
    """When each request was due, in the order of `latencies`."""
    latencies: list[float] = field(default_factory=list)
    first_token_latencies: list[float] = field(default_factory=list)
    token_gaps: list[float] = field(default_factory=list)
    """For each stream, the mean time from one token to the next."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    server_timings: list[str] = field(default_factory=list)
    answers: list[bytes] = field(default_factory=list)
    """Kept only by a sender that is asked to."""
    failures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Their latencies, by HTTP status or by another kind."""
    causes: dict[str, str] = field(default_factory=dict)
    """The first message of each kind."""
    mean_lag: float = 0.0
    """At a fixed rate, from when a request was due to when it was sent."""
    unsent_for_room: int = 0
    """Were due while as many were open as the generator can hold."""
    unsent_for_time: int = 0
    """Were still not sent long after the end."""

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds if self.seconds else 0.0

    @property
    def last_answer(self) -> float:
        """By the clock of `starts`."""
        return float(max(map(operator.add, self.starts, self.latencies), default=-math.inf))

    @property
    def errors(self) -> dict[str, int]:
        counts = {kind: len(times) for kind, times in self.failures.items()}
        unsent = self.unsent_for_room + self.unsent_for_time
        return counts | ({NOT_SENT: unsent} if unsent else {})

    def add_failure(self, kind: str, cause: str, seconds: float) -> None:
        self.failures[kind].append(seconds)
        self.causes.setdefault(kind, cause)


def percentile_ms(latencies: Sequence[float], percent: float) -> float:
    """Interpolated between the two nearest ranks."""
    return 1000 * float(np.percentile(latencies, percent))
