"""Choosing a token in NumPy, straight from the statement of the rules."""

import numpy as np

from modelyard.core.moved import formerly
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Choice, Sequence
from modelyard.generation.sampling import COLDEST, LARGEST, adjust, is_adjusted, token_weights


@formerly(occupant="sequence")
def choose(logits: Tensor, sequence: Sequence) -> int:
    request = sequence.request
    if is_adjusted(sequence):
        adjust(logits := logits.astype(np.float64), sequence)
    if request.temperature < COLDEST:
        return int(logits.argmax())
    weights = token_weights(logits, request)
    # A race of exponential clocks, whose winner hardly ever turns on rounding in the logits.
    random = np.random.default_rng([len(sequence.generated), request.seed % 2**64])
    clocks = random.standard_exponential(len(weights)).clip(min=1 / LARGEST)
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
