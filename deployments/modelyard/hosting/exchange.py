"""A live call that has ended, as the shadow and the capture are told of it."""

from typing import Any, NamedTuple

import numpy as np

from modelyard.core import calls
from modelyard.core.generation import Conversation, Piece
from modelyard.core.tensors import Tensor
from modelyard.hosting.loaded_model import LoadedModel

_TASKS: dict[type, str] = {
    calls.EmbedCall: "embed",
    calls.SimilarityCall: "similarity",
    calls.ClassifyCall: "classify",
    calls.RerankCall: "rerank",
    calls.TagCall: "tag",
    calls.ScoreCall: "score",
}
# As Python objects.
_TOKEN_BYTES = 40
_LOGPROB_BYTES = 100


class Exchange(NamedTuple):
    model: LoadedModel
    """The version that answered. It is no longer leased, so nothing may be run on it."""
    call: calls.Call
    answer: Any
    """Or a `ModelyardError`."""
    seconds: float

    @property
    def task(self) -> str:
        if isinstance(self.call, calls.GenerateCall):
            return "chat" if isinstance(self.call.requests[0].prompt, Conversation) else "generate"
        return _TASKS.get(type(self.call), "predict")

    @property
    def size(self) -> int:
        """Roughly the bytes that it keeps from being freed."""
        match self.answer:
            case calls.Embeddings(vectors):
                return self.call.size + vectors.size
            case calls.Classifications(_, indices, scores):
                return self.call.size + indices.size + scores.size
            case calls.Prediction(outputs):
                return self.call.size + sum(tensor.size for tensor in outputs.values())
            case calls.Completions(pieces):
                return self.call.size + sum(map(_piece_bytes, pieces))
        return self.call.size


def _piece_bytes(piece: Piece) -> int:
    logprobs = sum(1 + len(one.top or ()) for one in piece.logprobs)
    return len(piece.text) + _TOKEN_BYTES * len(piece.token_ids) + _LOGPROB_BYTES * logprobs


def similarities(answer: calls.Embeddings | calls.PairScores) -> Tensor:
    """What the caller of a `SimilarityCall` is given."""
    if isinstance(answer, calls.PairScores):
        return answer.scores.unpack()
    vectors = answer.vectors.unpack()
    lengths = np.linalg.norm(vectors, axis=1).clip(min=1e-12)
    cosines: Tensor = vectors[:-1] @ vectors[-1] / (lengths[:-1] * lengths[-1])
    return cosines.clip(-1, 1)
