"""From a model's outputs for texts to the answer of each kind of call."""

import numpy as np

from modelyard.core.calls import (
    Classifications,
    ClassifyCall,
    EmbedCall,
    Embeddings,
    PairScores,
    RerankCall,
    TextCall,
)
from modelyard.core.contracts import TextInterface
from modelyard.core.errors import InferenceFailed, InvalidRequest
from modelyard.core.tensors import PackedTensor, Tensor, Tensors

_UNIT_LENGTH_TOLERANCE = 1e-3


def text_answer(
    call: TextCall, text: TextInterface, tokens: int, version: int, outputs: Tensors
) -> object:
    rows = text_rows(outputs, text.output).astype(np.float32, copy=False)
    if len(rows) != call.rows:
        raise InferenceFailed(f"The model gave {len(rows)} rows for {call.rows} texts.")
    rows = rows.reshape(call.rows, -1)
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise InferenceFailed(f"The model gave NaN or infinity for text {finite.argmin()}.")
    match call:
        case EmbedCall():
            return Embeddings(PackedTensor.pack(_shortened(rows, call.dimensions)), tokens, version)
        case ClassifyCall() if rows.shape[1] != len(text.labels):
            raise InferenceFailed(
                f"The model has {len(text.labels)} labels, but gave {rows.shape[1]} scores a text."
            )
        case ClassifyCall():
            return _best_labels(rows, text.labels, call.top_k)
        case RerankCall():
            return PairScores(PackedTensor.pack(rows[:, 0]), tokens)
    assert text.find_entities
    return text.find_entities(call.texts, outputs)


def text_rows(outputs: Tensors, name: str) -> Tensor:
    if name not in outputs or outputs[name].dtype == object:
        raise InferenceFailed(f"For text, postprocess must give numbers as the output {name!r}.")
    return np.atleast_2d(outputs[name])


def check_dimensions(wanted: int | None, size: int | None) -> None:
    if wanted and size and wanted > size:
        raise InvalidRequest(f"dimensions: this model gives only {size}, got {wanted}")


def _shortened(vectors: Tensor, dimensions: int | None) -> Tensor:
    """A unit vector stays one, as in OpenAI's API, so that dot products are still cosines."""
    check_dimensions(dimensions, vectors.shape[1])
    if dimensions in (None, vectors.shape[1]):
        return vectors
    kept = vectors[:, :dimensions]
    is_unit = abs(np.linalg.norm(vectors, axis=1, keepdims=True) - 1) < _UNIT_LENGTH_TOLERANCE
    return np.where(is_unit, kept / np.linalg.norm(kept, axis=1, keepdims=True).clip(1e-12), kept)


def _best_labels(scores: Tensor, labels: tuple[str, ...], top_k: int) -> Classifications:
    best = np.argsort(-scores, axis=1, kind="stable")[:, :top_k]
    return Classifications(
        {index: labels[index] for index in np.unique(best).tolist()},
        PackedTensor.pack(best.astype(np.int32)),
        PackedTensor.pack(np.take_along_axis(scores, best, axis=1)),
    )
