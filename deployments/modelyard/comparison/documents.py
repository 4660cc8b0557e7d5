"""Two HTTP bodies of no declared form, such as a handler's. Numbers in JSON get a tolerance."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from modelyard.comparison.outcome import Outcome, mismatch, worst_of
from modelyard.comparison.scores import compare_labels
from modelyard.comparison.tensors import compare_tensor
from modelyard.comparison.tolerances import Tolerances
from modelyard.core.calls import LabelScore
from modelyard.core.errors import excerpt
from modelyard.core.tensors import Tensor

_NPY_START = b"\x93NUMPY"
_LABEL_KEYS = (("class", "probability"), ("label", "score"))


def compare_documents(a: bytes, b: bytes, tolerances: Tolerances) -> Outcome:
    if not (a.strip() or b.strip()):
        return Outcome("unknown", "both answers are empty")
    untyped = replace(tolerances, same_dtypes=False)
    if a.startswith(_NPY_START) == b.startswith(_NPY_START):
        with suppress(ValueError, RecursionError):
            return worst_of(_compare(_parsed(a), _parsed(b), "", untyped))
    if a == b:
        return Outcome("same")
    return mismatch(" became ".join(excerpt(one.decode(errors="replace")) for one in (a, b)))


def labels_in(value: object) -> list[LabelScore] | None:
    """From a list in the form of multi-model-server's vision handler, or of transformers'."""
    if not isinstance(value, list) or not value:
        return None
    for name, score in _LABEL_KEYS:
        if all(
            isinstance(one, dict)
            and one.keys() == {name, score}
            and isinstance(one[name], str)
            and type(one[score]) in (int, float)
            for one in value
        ):
            labels = [LabelScore(one[name], float(one[score])) for one in value]
            return sorted(labels, key=lambda one: -one.score)
    return None


def _parsed(body: bytes) -> Any:
    if body.startswith(_NPY_START):
        return np.load(io.BytesIO(body), allow_pickle=False).tolist()
    return json.loads(body)


def _compare(a: Any, b: Any, place: str, tolerances: Tolerances) -> Iterator[Outcome]:
    if (x := _numbers(a)) is not None and (y := _numbers(b)) is not None:
        outcome = compare_tensor(x, y, tolerances)
    elif (first := labels_in(a)) and (second := labels_in(b)) and _same_layout(a, b):
        outcome = compare_labels(first, second, tolerances)
    elif a and isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        for key in a:
            yield from _compare(a[key], b[key], f"{place}.{key}", tolerances)
        return
    elif a and isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for index, pair in enumerate(zip(a, b, strict=True)):
            yield from _compare(pair[0], pair[1], f"{place}[{index}]", tolerances)
        return
    elif type(a) is type(b) and a == b:
        outcome = Outcome("same")
    else:
        outcome = mismatch(f"{excerpt(a)} became {excerpt(b)}")
    yield replace(outcome, reason=f"{place}: {outcome.reason}") if place else outcome


def _same_layout(a: list[dict[str, Any]], b: list[dict[str, Any]]) -> bool:
    """Clients read these keys, and take the first entry for the best."""
    score = next(score for _, score in _LABEL_KEYS if score in a[0])
    if a[0].keys() != b[0].keys():
        return False
    return all(one[0][score] == max(entry[score] for entry in one) for one in (a, b))


def _numbers(value: object) -> Tensor | None:
    """None unless it is a number, or lists of them that make a tensor."""
    if isinstance(value, dict):
        return None
    with suppress(ValueError, OverflowError):
        items = np.array(value, dtype=object)
        kinds = set(map(type, items.reshape(-1)))
        if kinds and kinds <= {int, float}:
            return items.astype(np.int64 if kinds == {int} else np.float64)
    return None
