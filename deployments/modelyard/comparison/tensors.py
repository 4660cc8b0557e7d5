"""Named tensors, value by value."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from modelyard.comparison.outcome import Outcome, measured, mismatch, share_of, worst_of
from modelyard.comparison.tolerances import Tolerances
from modelyard.core.errors import excerpt
from modelyard.core.tensors import Tensor, dtype_name

DEFAULT_RTOL = 1e-4
_BFLOAT16_STEP = 2**-7
_MOST_NAMES_SHOWN = 8


def compare_tensors(
    a: Mapping[str, Tensor], b: Mapping[str, Tensor], tolerances: Tolerances
) -> Outcome:
    if a.keys() != b.keys():
        only_a, only_b = (_listed(one.keys() - other.keys()) for one, other in ((a, b), (b, a)))
        return mismatch(f"the outputs' names differ: only A has {only_a}, only B has {only_b}")
    outcomes = ((name, compare_tensor(a[name], b[name], tolerances)) for name in a)
    return worst_of(
        replace(one, reason=f"{name}: {one.reason}") if name and one.reason else one
        for name, one in outcomes
    )


def compare_tensor(a: Tensor, b: Tensor, tolerances: Tolerances) -> Outcome:
    if a.shape != b.shape:
        return mismatch(f"shape {list(a.shape)} became {list(b.shape)}")
    retyped = mismatch(f"{dtype_name(a)} became {dtype_name(b)}")
    if (a.dtype == object) != (b.dtype == object):
        return retyped
    if a.dtype == object:
        outcome = _compare_strings(a, b)
    elif a.dtype.kind in "biu" and b.dtype.kind in "biu":
        outcome = _compare_integers(a, b, tolerances.atol or 0)
    elif a.dtype.kind in "biu" or b.dtype.kind in "biu":
        outcome = _compare_floats(a, b, replace(tolerances, rtol=0))
    else:
        outcome = _compare_floats(a, b, tolerances)
    if a.dtype != b.dtype and tolerances.same_dtypes:
        return replace(retyped, measures=outcome.measures)
    return outcome


def _compare_strings(a: Tensor, b: Tensor) -> Outcome:
    changed = np.flatnonzero(a != b)
    if not changed.size:
        return Outcome("same")
    texts = (one.flat[changed[0]].decode(errors="backslashreplace") for one in (a, b))
    return mismatch(" became ".join(map(excerpt, texts)) + _place(changed[0], a))


def _compare_integers(a: Tensor, b: Tensor, atol: float) -> Outcome:
    """They are ids and counts, so no share of one is a tolerance."""
    changed = np.flatnonzero(a != b)
    if not changed.size:
        return measured("", 0, largest_error=0, typical_error=0)
    # As Python's integers, since neither int64 nor float64 holds every difference.
    errors = np.abs(a.flat[changed].astype(object) - b.flat[changed].astype(object))
    largest = errors.max()
    reason = _change(changed[errors.argmax()], a, b) if largest > atol else ""
    typical = errors.sum() / a.size
    return measured(reason, share_of(largest, atol), largest_error=largest, typical_error=typical)


def _compare_floats(a: Tensor, b: Tensor, tolerances: Tolerances) -> Outcome:
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    x, y = a.astype(wide).reshape(-1), b.astype(wide).reshape(-1)
    finite = np.isfinite(x) & np.isfinite(y)
    both_nan = np.isnan(x) & np.isnan(y)
    if (unmatched := np.flatnonzero(~(finite | both_nan | (x == y)))).size:
        return mismatch(_change(unmatched[0], a, b))
    if x.size and both_nan.all():
        return Outcome("unknown", "both answers are all NaN", has_nan=True)
    if not finite.any():
        return Outcome("same", has_nan=bool(both_nan.any()))

    default = max(DEFAULT_RTOL, _rounding(a), _rounding(b))
    sizes = np.abs(x[finite])
    rtol = default if tolerances.rtol is None else tolerances.rtol
    atol = min(rtol, default) * min(1, sizes.max()) if tolerances.atol is None else tolerances.atol
    with np.errstate(all="ignore"):
        errors = np.abs(x[finite] - y[finite])
        shares = np.where(errors > 0, errors / (atol + rtol * sizes), 0)
        measures = {"largest_error": errors.max(), "typical_error": errors.mean()}
    worst = shares.argmax()
    reason = "" if shares[worst] <= 1 else _change(np.flatnonzero(finite)[worst], a, b)
    if a.ndim and a.shape[-1] > 1:
        best_a, best_b = (one.real.reshape(a.shape).argmax(-1) for one in (x, y))
        measures["argmax_changed"] = np.any(best_a != best_b)
    outcome = measured(reason, float(shares[worst]), **measures)
    return replace(outcome, has_nan=bool(both_nan.any()))


def _rounding(tensor: Tensor) -> float:
    """Two steps of the tensor's own type."""
    if dtype_name(tensor) == "bfloat16":
        return 2 * _BFLOAT16_STEP
    return 2 * float(np.finfo(tensor.dtype).eps) if tensor.dtype.kind in "fc" else 0


def _change(index: int, a: Tensor, b: Tensor) -> str:
    return f"{a.flat[index]!s} became {b.flat[index]!s}{_place(index, a)}"


def _place(index: int, tensor: Tensor) -> str:
    if tensor.size == 1:
        return ""
    return f" at {[int(one) for one in np.unravel_index(index, tensor.shape)]}"


def _listed(names: set[str]) -> str:
    shown = ", ".join(map(excerpt, sorted(names)[:_MOST_NAMES_SHOWN])) or "none"
    return shown + (" and more" if len(names) > _MOST_NAMES_SHOWN else "")
