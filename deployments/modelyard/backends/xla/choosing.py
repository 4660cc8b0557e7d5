"""From a step's logits to its tokens, where the host can read the logits at no cost."""

from collections import abc
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from modelyard.backends.contract import Chosen
from modelyard.backends.xla import sampling
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Sequence
from modelyard.generation.sampling import COLDEST, adjust, is_adjusted

log_probabilities = jax.jit(sampling.log_probabilities)


def likeliest(logits: Tensor) -> Tensor:
    best = logits.argmax(1).astype(np.int32)  # a NaN counts as the largest
    return np.where(np.isfinite(logits[np.arange(len(best)), best]), best, sampling.NO_TOKEN)


def choose(
    logits: Any, sequences: abc.Sequence[Sequence], sample: Callable[[Any, Any], Any]
) -> Chosen:
    """`logits` may have rows of padding. With no `sequences`, `sample` runs, and so compiles."""
    adjusted = logits
    wants_logprobs = any(one.request.logprobs is not None for one in sequences)
    if rows := [row for row, one in enumerate(sequences) if is_adjusted(one)]:
        adjusted = np.array(logits)
        for row in rows:
            adjust(adjusted[row], sequences[row])
    if sequences and all(one.request.temperature < COLDEST for one in sequences):
        tokens = likeliest(np.asarray(adjusted))
    else:
        tokens = np.asarray(sample(adjusted, sampling.sampling_for(sequences, len(logits))))
    return Chosen(
        len(sequences), tokens, log_probabilities(logits, tokens) if wants_logprobs else None
    )
