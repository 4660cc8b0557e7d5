"""A model's `shadow` and `capture` in the status, summed over its replicas."""

from collections.abc import Sequence
from functools import partial, reduce

from modelyard.comparison.outcome import worse
from modelyard.core.status import Measured, ModelStatus


def shadow_json(model: ModelStatus) -> dict[str, object] | None:
    every = [one.host.shadow for one in model.replicas if one.host.shadow]
    if not every:
        return None
    # While a change rolls out, replicas may have different candidates.
    newest = max(every, key=lambda one: one.version)
    shadows = [one for one in every if one.version == newest.version]
    counts = _sums(shadows, "agreed", "differed", "failed", "undecided", "dropped")
    compared = counts["agreed"] + counts["differed"] + counts["failed"]
    parts: dict[str, dict[str, list[Measured]]] = {}
    for shadow in shadows:
        for task, measures in shadow.measures.items():
            for name, measured in measures.items():
                parts.setdefault(task, {}).setdefault(name, []).append(measured)
    return {
        "version": newest.version,
        "percent": newest.percent,
        "error": _first(shadows, "error"),
        **counts,
        "compared": compared,
        "agreement": counts["agreed"] / compared if compared else None,
        "measures": {task: _figures(measures) for task, measures in parts.items()},
        "last_failure": _first(shadows, "last_failure"),
    }


def capture_json(model: ModelStatus) -> dict[str, object] | None:
    if not (captures := [one.host.capture for one in model.replicas if one.host.capture]):
        return None
    return {**_sums(captures, "written", "dropped", "failed"), "error": _first(captures, "error")}


def _figures(measures: dict[str, list[Measured]]) -> dict[str, float]:
    figures = {}
    for name, parts in measures.items():
        figures[f"mean_{name}"] = sum(one.total for one in parts) / sum(one.count for one in parts)
        if not name.endswith("_changed"):  # Its mean is a share, and its worst says no more.
            figures[f"worst_{name}"] = reduce(partial(worse, name), (one.worst for one in parts))
    return figures


def _sums(statuses: Sequence[object], *names: str) -> dict[str, int]:
    return {name: sum(getattr(one, name) for one in statuses) for name in names}


def _first(statuses: Sequence[object], name: str) -> object:
    return next(filter(None, (getattr(one, name) for one in statuses)), None)
