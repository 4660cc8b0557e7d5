"""The rules for choosing a token. Every backend's sampler is tested against this statement.

As in transformers: biases, penalties, a grammar's mask, temperature, top-k, and then top-p.
"""

import numpy as np

from modelyard.core.generation import GenerationRequest
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Sequence

COLDEST = 1e-20
"""A lower temperature is greedy: the first of the likeliest tokens."""
LARGEST = 1e30


def is_penalised(request: GenerationRequest) -> bool:
    return bool(
        request.presence_penalty or request.frequency_penalty or request.repetition_penalty != 1
    )


def is_adjusted(sequence: Sequence) -> bool:
    request = sequence.request
    return is_penalised(request) or bool(request.logit_bias) or sequence.allowed is not None


def adjust(logits: Tensor, sequence: Sequence) -> None:
    """In place, all that comes before the temperature. A NaN stays one, so that it is noticed."""
    if sequence.request.logit_bias:
        tokens, biases = zip(*sequence.request.logit_bias, strict=True)
        logits[list(tokens)] += np.array(biases, logits.dtype)
    if is_penalised(sequence.request):
        penalise(logits, sequence)
    if sequence.allowed is not None:
        refused = np.unpackbits(~sequence.allowed, count=len(logits), bitorder="little")
        logits -= refused * logits.dtype.type(LARGEST)


def penalise(logits: Tensor, sequence: Sequence) -> None:
    """In place. Repetition counts the prompt too; presence and frequency do not."""
    request, number = sequence.request, logits.dtype.type
    seen = np.unique([*sequence.prompt, *sequence.generated])
    penalty = number(np.clip(request.repetition_penalty, 1 / LARGEST, LARGEST))
    logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
    generated, counts = np.unique(np.array(sequence.generated, int), return_counts=True)
    logits[generated] -= (
        counts.astype(number) * request.frequency_penalty + request.presence_penalty
    )


def token_weights(logits: Tensor, request: GenerationRequest) -> Tensor:
    """Each token is drawn in proportion to its weight. Tokens that tie at a cut are all kept."""
    if request.temperature < COLDEST:
        return np.asarray(np.arange(len(logits)) == logits.argmax(), np.float64)
    logits = logits.astype(np.float64)
    weights: Tensor = np.exp((logits - logits.max()) / min(request.temperature, LARGEST))
    if 0 < request.top_k < len(weights):
        weights[logits < np.partition(logits, -request.top_k)[-request.top_k]] = 0
    if request.top_p < 1:
        ranked = np.sort(weights[weights > 0])[::-1]
        masses = ranked.cumsum()
        weights[weights < ranked[np.searchsorted(masses, request.top_p * masses[-1])]] = 0
    return weights
