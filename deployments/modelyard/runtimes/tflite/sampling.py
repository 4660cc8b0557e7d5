"""Choosing a token in NumPy, by the rules that the JAX models follow."""

import numpy as np

from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Choice, Occupant

_LARGEST = 1e30
_COLDEST = 1e-20


def choose(logits: Tensor, occupant: Occupant) -> int:
    """Penalties, temperature, top-k, then top-p. Tokens that tie at a cut are all kept."""
    request = occupant.request
    logits = _penalised(logits, occupant)
    if request.temperature < _COLDEST:
        return int(logits.argmax())
    logits = logits.astype(np.float64)
    weights = np.exp((logits - logits.max()) / min(request.temperature, _LARGEST))
    if 0 < request.top_k < len(weights):
        weights[logits < np.partition(logits, -request.top_k)[-request.top_k]] = 0
    if request.top_p < 1:
        ranked = np.sort(weights[weights > 0])[::-1]
        masses = ranked.cumsum()
        weights[weights < ranked[np.searchsorted(masses, request.top_p * masses[-1])]] = 0
    # A race of exponential clocks, whose winner hardly ever turns on rounding in the logits.
    random = np.random.default_rng([len(occupant.generated), request.seed % 2**64])
    clocks = random.standard_exponential(len(weights)).clip(min=1 / _LARGEST)
    return int((weights / clocks).argmax())


def log_softmax(logits: Tensor) -> Tensor:
    shifted: Tensor = logits - logits.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def with_logprobs(logits: Tensor, token: int, alternatives: int) -> Choice:
    logprobs = log_softmax(logits)
    count = min(alternatives, len(logprobs))
    best = np.argpartition(logprobs, -count)[-count:].tolist() if count else []
    top = sorted(((rival, float(logprobs[rival])) for rival in best), key=lambda t: (-t[1], t[0]))
    return Choice(token, float(logprobs[token]), tuple(top))


def _penalised(logits: Tensor, occupant: Occupant) -> Tensor:
    request = occupant.request
    if not (
        request.presence_penalty or request.frequency_penalty or request.repetition_penalty != 1
    ):
        return logits
    logits = logits.astype(np.float64)
    seen = np.unique([*occupant.prompt, *occupant.generated])
    penalty = np.clip(request.repetition_penalty, 1 / _LARGEST, _LARGEST)
    logits[seen] *= np.where(logits[seen] < 0, penalty, 1 / penalty)
    generated, counts = np.unique(np.array(occupant.generated, int), return_counts=True)
    logits[generated] -= counts * request.frequency_penalty + request.presence_penalty
    return logits
