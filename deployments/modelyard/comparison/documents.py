"""Two HTTP bodies of no declared form, such as a handler's. Numbers in JSON get a tolerance."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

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


class _Numbers(NamedTuple):
    floats: Tensor
    integers: Tensor
    """0 in a float's place."""
    is_integer: Tensor


def compare_documents(a: bytes, b: bytes, tolerances: Tolerances) -> Outcome:
    if not (a.strip() or b.strip()):
        return Outcome("unknown", "both answers are empty")
    with suppress(ValueError, RecursionError):
        if a.startswith(_NPY_START) and b.startswith(_NPY_START):
            x, y = (np.load(io.BytesIO(one), allow_pickle=False) for one in (a, b))
            if x.dtype.kind in "biufc" and y.dtype.kind in "biufc":
                return compare_tensor(x, y, tolerances)
            return worst_of(_compare(x.tolist(), y.tolist(), "", tolerances))
        return worst_of(_compare(json.loads(a), json.loads(b), "", tolerances))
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


def _compare(a: Any, b: Any, place: str, tolerances: Tolerances) -> Iterator[Outcome]:
    if (x := _numbers(a)) is not None and (y := _numbers(b)) is not None:
        outcome = _compare_numbers(x, y, tolerances)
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


def _numbers(value: object) -> _Numbers | None:
    """None unless it is a number, or lists of them that make a tensor."""
    if isinstance(value, dict):
        return None
    with suppress(ValueError, OverflowError):
        items = np.array(value, dtype=object)
        kinds = list(map(type, items.reshape(-1)))
        if kinds and set(kinds) <= {int, float}:
            is_integer = np.reshape([kind is int for kind in kinds], items.shape)
            integers = np.where(is_integer, items, 0).astype(np.int64)
            return _Numbers(items.astype(np.float64), integers, is_integer)
    return None


def _compare_numbers(a: _Numbers, b: _Numbers, tolerances: Tolerances) -> Outcome:
    """An id beside its score, as in `[[123456, 0.9]]`, is exact. But some write 1.0 as 1."""
    if a.floats.shape == b.floats.shape and (exact := a.is_integer & b.is_integer).any():
        x, y = (np.where(exact, one.integers, 0) for one in (a, b))
        outcome = compare_tensor(x, y, tolerances)
        if exact.all() or outcome.verdict == "different":
            return outcome
    return compare_tensor(a.floats, b.floats, tolerances)
