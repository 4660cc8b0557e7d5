"""The result of comparing two answers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["same", "different", "unknown"]
"""`unknown` is no evidence either way: both sides failed, or gave nothing but NaN."""

_LOW_IS_BAD = frozenset({"cosine", "neighbour_overlap", "rank_agreement", "first_differing_token"})


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    reason: str = ""
    """Why it is not `same`. It may quote the answers, so it is as private as they are."""
    measures: Mapping[str, float] = field(default_factory=dict)
    """All finite. Which there are depends on the task."""
    severity: float = 0.0
    """For ordering the outcomes of one task: the share of its tolerance that was used."""
    has_nan: bool = False
    """Both sides have NaN in the same places."""


def mismatch(reason: str) -> Outcome:
    """A difference that no tolerance covers."""
    return Outcome("different", reason, severity=math.inf)


def measured(reason: str, severity: float, **measures: float) -> Outcome:
    """It is a difference if there is a reason."""
    finite = {name: float(value) for name, value in measures.items() if math.isfinite(value)}
    return Outcome("different" if reason else "same", reason, finite, severity)


def share_of(error: float, allowed: float) -> float:
    if error <= 0:
        return 0.0
    return error / allowed if allowed else math.inf


def worse(measure: str, one: float, other: float) -> float:
    return min(one, other) if measure in _LOW_IS_BAD else max(one, other)


def worst_of(parts: Iterable[Outcome]) -> Outcome:
    """For an answer of several rows or outputs. It is `unknown` only if all of them are."""
    outcomes = list(parts)
    if not outcomes:
        return Outcome("unknown", "both answers are empty")
    measures: dict[str, float] = {}
    for outcome in outcomes:
        for name, value in outcome.measures.items():
            measures[name] = worse(name, value, measures.get(name, value))
    rank = {"unknown": 0, "same": 1, "different": 2}
    worst = max(outcomes, key=lambda one: (rank[one.verdict], one.severity))
    has_nan = any(one.has_nan for one in outcomes)
    return Outcome(worst.verdict, worst.reason, measures, worst.severity, has_nan)
