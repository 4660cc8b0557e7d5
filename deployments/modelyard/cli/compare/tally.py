"""What is kept of each record: its figures, and the answers of only the worst."""

import heapq
import pickle
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from modelyard.cli.compare.judging import Judged, judge
from modelyard.cli.compare.sending import Pair
from modelyard.cli.compare.settings import Settings
from modelyard.comparison import Summary
from modelyard.comparison.embeddings import neighbour_count, neighbour_overlap
from modelyard.comparison.scores import has_another_best, rank_agreement
from modelyard.core.errors import InvalidRequest, TooLarge
from modelyard.core.tensors import Tensor
from modelyard.replay.tasks import WITH_TARGETS

MOST_VECTORS = 2000
"""Neighbours are found among the first so many, since that takes every pair."""
_LONGEST_SHOWN = 300


class Tally:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.summary = Summary()
        self.tasks: Counter[str] = Counter()
        self.values: dict[str, list[float]] = defaultdict(list)
        """Of each measure, one a record."""
        self.seconds: tuple[list[float], list[float]] = ([], [])
        self.failures = [0, 0]
        self.bad_records = 0
        """They cannot be read, or both sides refuse them."""
        self.with_nan = 0
        self.label_changes: Counter[tuple[str, str]] = Counter()
        self.hints: dict[str, None] = {}
        self.not_compared: list[dict[str, Any]] = []
        self.scores: dict[tuple[str, int], list[tuple[float, float]]] = defaultdict(list)
        """Of records with one document or target, by task and query."""
        self._vectors: list[tuple[Tensor, Tensor]] = []
        self._worst: list[tuple[bool, float, int, dict[str, Any]]] = []
        self._answers: set[bytes] = set()
        """Up to two different ones."""

    @property
    def records(self) -> int:
        return self.tasks.total()

    @property
    def worst(self) -> list[dict[str, Any]]:
        return [entry[-1] for entry in sorted(self._worst, reverse=True)]

    @property
    def has_one_answer(self) -> bool:
        return len(self._answers) == 1 and self.summary.compared > 1

    def add(self, pair: Pair) -> None:
        judged = judge(pair, self.settings)
        outcome = judged.outcome
        self.tasks[pair.task] += 1
        self.summary.add(outcome)
        self.with_nan += outcome.has_nan and outcome.verdict == "same"
        for name, value in outcome.measures.items():
            self.values[name].append(value)
        for side, answer in enumerate((pair.a, pair.b)):
            if answer.seconds is None:
                self.failures[side] += 1
            else:
                self.seconds[side].append(answer.seconds)
        refusals = (isinstance(one.value, InvalidRequest | TooLarge) for one in (pair.a, pair.b))
        self.bad_records += all(refusals)
        if judged.hint and len(self.hints) < 3:
            self.hints[judged.hint] = None
        if outcome.verdict == "unknown":
            if len(self.not_compared) < self.settings.worst:
                self.not_compared.append(self._entry(pair, judged))
            return
        self._rank(pair, judged)
        if judged.a is not None:
            self._keep_for_the_whole(pair, judged)

    def neighbours(self) -> dict[str, Any] | None:
        if not (count := neighbour_count(len(self._vectors))):
            return None
        overlap = neighbour_overlap(*map(np.stack, zip(*self._vectors, strict=True)))
        return {"overlap": overlap, "nearest": count, "records": len(self._vectors)}

    def ranking(self) -> dict[str, Any] | None:
        """Within each query, where several records share one, or else across the records."""
        lists = [one for one in self.scores.values() if len(one) > 1]
        queries, changed = len(lists), sum(has_another_best(*np.transpose(one)) for one in lists)
        if not lists:
            by_task: dict[str, list[tuple[float, float]]] = defaultdict(list)
            for (task, _), one in self.scores.items():
                by_task[task] += one
            lists = [one for one in by_task.values() if len(one) > 1]
        if not lists:
            return None
        agreement = np.mean([rank_agreement(*np.transpose(one)) for one in lists])
        return {"agreement": float(agreement), "queries": queries, "best_changed": changed}

    def _keep_for_the_whole(self, pair: Pair, judged: Judged) -> None:
        a, b = judged.a, judged.b
        if len(self._answers) < 2:
            self._answers.add(pickle.dumps(a))
        if judged.outcome.measures.get("label_changed") and pair.task == "classify":
            self.label_changes[a[0].label, b[0].label] += 1
        if pair.task in WITH_TARGETS and len(a) == len(b) == 1 and np.isfinite([a, b]).all():
            query = hash(pair.record.fields[self.settings.requests.inputs_key[0]])
            self.scores[pair.task, query].append((a[0], b[0]))
        if pair.task == "embed" and len(self._vectors) < MOST_VECTORS:
            first_a, first_b = self._vectors[0] if self._vectors else (a, b)
            fits = (a.shape, b.shape) == (first_a.shape, first_b.shape)
            if fits and np.isfinite(a).all() and np.isfinite(b).all():
                self._vectors.append((a, b))

    def _rank(self, pair: Pair, judged: Judged) -> None:
        outcome, most = judged.outcome, self.settings.worst
        key = (outcome.verdict == "different", outcome.severity, -self.records)
        if not (most and any(key[:2])):
            return
        if len(self._worst) < most:
            heapq.heappush(self._worst, (*key, self._entry(pair, judged)))
        elif key > self._worst[0][:3]:
            heapq.heapreplace(self._worst, (*key, self._entry(pair, judged)))

    def _entry(self, pair: Pair, judged: Judged) -> dict[str, Any]:
        record, outcome, requests = pair.record, judged.outcome, self.settings.requests
        keys = [*requests.inputs_key, *[requests.targets_key] * (pair.task in WITH_TARGETS)]
        fields = {key: record.fields.get(key) for key in keys}
        return {
            "file": record.file,
            "line": record.line,
            "verdict": outcome.verdict,
            "reason": record.error or outcome.reason,
            "measures": dict(outcome.measures),
            "input": _shown(fields if len(keys) > 1 else fields[keys[0]]),
            "a": _shown(pair.a.value),
            "b": _shown(pair.b.value),
        }


def _shown(value: Any) -> str:
    """The start of a record or an answer, for people to read."""
    with np.printoptions(threshold=12, edgeitems=3, linewidth=10**6):
        text = _words(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: " * bool(key) + _words(one) for key, one in value.items())
    if hasattr(value, "label"):
        return f"{getattr(value, 'text', '')} {value.label} {value.score:.4g}".lstrip()
    if isinstance(value, list):
        return f"[{', '.join(map(_words, value[:_LONGEST_SHOWN]))}]"
    if hasattr(value, "tool_calls"):
        return str(value.text + "".join(f"{name}({given})" for name, given in value.tool_calls))
    value = getattr(value, "content", value)
    if isinstance(value, bytes):
        return value[: 4 * _LONGEST_SHOWN].decode(errors="backslashreplace")
    return "" if value is None else str(value)
