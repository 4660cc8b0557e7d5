"""The verdict and its figures, as `--json` prints them. The other reports are made from this."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from modelyard.cli.compare.tally import Tally
from modelyard.replay.side import Side

Result = dict[str, Any]
_MOST_CHANGES = 10


def result_of(tally: Tally, sides: Sequence[Side], stopped: str | None) -> Result:
    """`stopped` says why not every record was sent."""
    summary, settings = tally.summary, tally.settings
    neighbours, ranking = tally.neighbours(), tally.ranking()
    differences = list(_differences(tally, neighbours, ranking))
    doubts = list(_doubts(tally, stopped))
    return {
        "verdict": "different" if differences else "inconclusive" if doubts else "same",
        "reasons": differences + doubts,
        "a": _side(sides[0], tally.seconds[0], tally.failures[0]),
        "b": _side(sides[1], tally.seconds[1], tally.failures[1]),
        "tasks": dict(tally.tasks),
        "records": tally.records,
        "same": summary.same,
        "different": summary.different,
        "not_compared": summary.unknown,
        "measures": {
            name: {
                "worst": measure.worst,
                "median": float(np.median(tally.values[name])),
                "mean": measure.mean,
                "records": measure.count,
            }
            for name, measure in summary.measures.items()
        },
        "neighbours": neighbours,
        "ranking": ranking,
        "label_changes": [
            {"a": a, "b": b, "records": count}
            for (a, b), count in tally.label_changes.most_common(_MOST_CHANGES)
        ],
        "worst": tally.worst,
        "first_not_compared": tally.not_compared,
        "tolerances": asdict(settings.tolerances) | {"max_differing": settings.max_differing},
        "concurrency": settings.concurrency,
        "warnings": list(_warnings(tally, sides)),
    }


def _differences(tally: Tally, neighbours: Result | None, ranking: Result | None) -> Iterator[str]:
    summary, tolerances = tally.summary, tally.settings.tolerances
    if 100 * summary.different > tally.settings.max_differing * summary.compared:
        share = 100 * summary.different / summary.compared
        yield f"{summary.different:,} of {summary.compared:,} records differ ({share:.3g}%)."
    if neighbours and neighbours["overlap"] < tolerances.min_overlap:
        yield f"The neighbour overlap is {neighbours['overlap']:.4g}, below --min-overlap."
    if ranking and ranking["agreement"] < tolerances.min_rank_agreement:
        yield f"The rank agreement is {ranking['agreement']:.4g}, below --min-rank-agreement."
    if ranking:
        changed, queries = ranking["best_changed"], ranking["queries"]
        if 100 * changed > tally.settings.max_differing * queries:
            yield f"The best document changed for {changed:,} of {queries:,} queries."


def _doubts(tally: Tally, stopped: str | None) -> Iterator[str]:
    summary = tally.summary
    skipped = tally.bad_records if tally.settings.skip_bad_records else 0
    if stopped:
        yield stopped
    if not summary.compared:
        yield "No record could be compared."
    elif summary.unknown > skipped:
        remedy = " --skip-bad-records passes over them." * (summary.unknown == tally.bad_records)
        yield f"{summary.unknown:,} of {tally.records:,} records could not be compared.{remedy}"


def _warnings(tally: Tally, sides: Sequence[Side]) -> Iterator[str]:
    if sides[0].name == sides[1].name:
        yield f"A and B are both {sides[0].name}, so this shows only whether it repeats itself."
    if tally.with_nan:
        yield f"{tally.with_nan:,} of the records that agree have NaN in both answers."
    if tally.has_one_answer:
        yield "A gave every record the same answer. Check that the records suit the model."
    yield from tally.hints


def _side(side: Side, seconds: Sequence[float], failures: int) -> Result:
    latency = None
    if seconds:
        milliseconds = 1000 * np.array(seconds)
        p50, p99 = np.percentile(milliseconds, (50, 99)).tolist()
        latency = {"p50": p50, "p99": p99, "mean": float(milliseconds.mean())}
    return {"name": side.name, "server": side.server, "failed": failures, "latency_ms": latency}
