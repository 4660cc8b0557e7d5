"""Answers that are made of scores: labels, entities, rankings and log-probabilities."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from modelyard.comparison.outcome import Outcome, measured, mismatch, share_of, worst_of
from modelyard.comparison.tolerances import Tolerances
from modelyard.core.calls import Entity, LabelScore
from modelyard.core.errors import excerpt

MOST_RANKED = 2000
"""Every pair is looked at, so a longer list is thinned evenly to this."""
_TIE = 1e-5


def compare_score(a: float, b: float, tolerances: Tolerances, what: str = "the score") -> Outcome:
    change = f"{what} went from {a:.6g} to {b:.6g}"
    if math.isnan(a) and math.isnan(b):
        return Outcome("unknown", f"{what} is NaN on both sides", has_nan=True)
    if a != b and not (math.isfinite(a) and math.isfinite(b)):
        return mismatch(change)
    error = 0 if a == b else abs(a - b)
    share = share_of(error, tolerances.max_score_error * max(1, abs(a)))
    return measured(change if share > 1 else "", share, score_error=error)


def compare_labels(
    a: Sequence[LabelScore], b: Sequence[LabelScore], tolerances: Tolerances
) -> Outcome:
    """Each is best first. The scores count too: a model with one output never changes its label."""
    if len(a) != len(b):
        return mismatch(f"{len(a)} labels became {len(b)}")
    # Reversed, so that a name that comes twice, as ImageNet's `crane` does, has its best score.
    scores_a, scores_b = dict(reversed(a)), dict(reversed(b))
    parts = []
    for label in scores_a | scores_b:
        # A label that one side does not list scores no more than that side's last.
        x = scores_a[label] if label in scores_a else min(a[-1].score, scores_b[label])
        y = scores_b[label] if label in scores_b else min(b[-1].score, scores_a[label])
        parts.append(compare_score(x, y, tolerances, f"the score of {excerpt(label)}"))
    parts += (
        compare_score(x.score, y.score, tolerances, f"the score in place {place}")
        for place, (x, y) in enumerate(zip(a, b, strict=True), 1)
    )
    scores = worst_of(parts)
    if not a or a[0].label == b[0].label:
        return replace(scores, measures={"label_changed": 0.0, **scores.measures})
    reason = " became ".join(f"{excerpt(one.label)} ({one.score:.3g})" for one in (a[0], b[0]))
    measures = {"label_changed": 1.0, **scores.measures}
    # Above any change of scores alone, which is at most 1 between probabilities.
    severity = scores.severity + share_of(1, tolerances.max_score_error)
    return Outcome("different", reason, measures, severity)


def compare_entities(a: Sequence[Entity], b: Sequence[Entity], tolerances: Tolerances) -> Outcome:
    found_a, found_b = ({(e.start, e.end, e.label): e for e in side} for side in (a, b))
    parts = [
        compare_score(one.score, found_b[key].score, tolerances, f"the score of {_named(one)}")
        for key, one in found_a.items()
        if key in found_b
    ]
    if changed := sorted(found_a.keys() ^ found_b.keys()):
        side, found = ("A", found_a) if changed[0] in found_a else ("B", found_b)
        reason = f"only {side} finds {_named(found[changed[0]])}"
        parts.append(replace(mismatch(reason), measures={"entities_changed": 1.0}))
    return worst_of([measured("", 0, entities_changed=0), *parts])


def compare_ranking(a: Sequence[float], b: Sequence[float], tolerances: Tolerances) -> Outcome:
    """The scores of one query's documents, in the documents' order."""
    if len(a) != len(b):
        return mismatch(f"{len(a)} scores became {len(b)}")
    scores = worst_of(
        compare_score(x, y, tolerances, f"the score of document {index}")
        for index, (x, y) in enumerate(zip(a, b, strict=True))
    )
    if len(a) < 2 or not np.isfinite([a, b]).all():
        return scores
    agreement = rank_agreement(a, b)
    best_changed = has_another_best(a, b)
    reason = ""
    if best_changed:
        reason = f"the best document was {np.argmax(a)}, and is {np.argmax(b)}"
    elif agreement < tolerances.min_rank_agreement:
        reason = f"{agreement:.1%} of the pairs of documents keep their order"
    severity = share_of(1 - agreement, 1 - tolerances.min_rank_agreement)
    order = measured(reason, severity, rank_agreement=agreement, best_changed=best_changed)
    outcome = worst_of([order, scores])
    return replace(outcome, reason=reason or outcome.reason)


def has_another_best(a: ArrayLike, b: ArrayLike) -> bool:
    """Of two lists of finite scores. A tie for the first place is no change."""
    lists = np.array([a, b], np.float64)
    return rank_agreement(*lists[:, lists.argmax(1)]) < 1


def rank_agreement(a: ArrayLike, b: ArrayLike) -> float:
    """The share of pairs that two lists of finite scores put in the same order.

    Without ties it is (Kendall's tau + 1) / 2. A pair that is tied on both sides, to within
    rounding, agrees.
    """
    lists = np.array([a, b], np.float64)
    lists = lists[:, :: math.ceil(lists.shape[1] / MOST_RANKED)]
    first, second = np.triu_indices(lists.shape[1], 1)
    gaps = lists[:, first] - lists[:, second]
    tied = (np.abs(gaps) <= _TIE * np.abs(lists[:, first])).all(0)
    return float((tied | (np.sign(gaps[0]) == np.sign(gaps[1]))).mean())


def _named(entity: Entity) -> str:
    return f"{excerpt(entity.text)} as {entity.label} at {entity.start}"
