"""Two replicas' answers to one call."""

from collections.abc import Callable, Sequence
from typing import Any

from modelyard.comparison.embeddings import compare_embedding
from modelyard.comparison.outcome import Outcome, mismatch, worst_of
from modelyard.comparison.scores import (
    compare_entities,
    compare_labels,
    compare_ranking,
    compare_score,
)
from modelyard.comparison.tensors import compare_tensors
from modelyard.comparison.texts import Generated, compare_generated
from modelyard.comparison.tolerances import Tolerances
from modelyard.core.calls import Classifications, Completions, Embeddings, PairScores, Prediction
from modelyard.core.errors import summarize
from modelyard.core.tensors import unpack_all


def compare_answers(a: object, b: object, tolerances: Tolerances) -> Outcome:
    """Each is what `core.calls` says that the call is answered with, or an exception."""
    if failure := compare_failures(a, b):
        return failure
    match a, b:
        case Prediction(), Prediction():
            return compare_tensors(unpack_all(a.outputs), unpack_all(b.outputs), tolerances)
        case Embeddings(), Embeddings():
            return _by_row(compare_embedding, a.vectors.unpack(), b.vectors.unpack(), tolerances)
        case Classifications(), Classifications():
            return _by_row(compare_labels, a.rows(), b.rows(), tolerances)
        case PairScores(), PairScores():
            scores = a.scores.unpack().tolist(), b.scores.unpack().tolist()
            return compare_ranking(*scores, tolerances)
        case Completions(), Completions():
            return _by_row(compare_generated, _generated(a), _generated(b))
        case [list(), *_], [list(), *_]:
            return _by_row(compare_entities, a, b, tolerances)
        case [float(), *_], [float(), *_]:
            return _by_row(compare_score, a, b, tolerances)
    return mismatch(f"{type(a).__name__} cannot be compared with {type(b).__name__}")


def compare_failures(a: object, b: object) -> Outcome | None:
    """None if both answered. Two failures are not an agreement."""
    sides = (("A", a), ("B", b))
    failed = {side: _cause(one) for side, one in sides if isinstance(one, BaseException)}
    reason = "; ".join(f"{side} failed: {why}" for side, why in failed.items())
    if len(failed) < 2:
        return mismatch(reason) if failed else None
    return Outcome(
        "unknown", f"both failed: {failed['A']}" if failed["A"] == failed["B"] else reason
    )


def _cause(error: BaseException) -> str:
    """Another server's message may be a whole traceback, which ends with the cause."""
    text = summarize(error)
    return text if len(text) <= 500 else f"{text[:250]} ... {text[-250:]}"


def _by_row(compare: Callable[..., Outcome], a: Any, b: Any, *more: Tolerances) -> Outcome:
    if len(a) != len(b):
        return mismatch(f"{len(a)} rows became {len(b)}")
    return worst_of(compare(x, y, *more) for x, y in zip(a, b, strict=True))


def _generated(answer: Completions) -> Sequence[Generated]:
    return [
        Generated(
            piece.text,
            piece.token_ids,
            piece.finish_reason,
            [(call.name, call.arguments) for call in piece.tool_calls],
        )
        for piece in sorted(answer.pieces, key=lambda piece: piece.index)
    ]
