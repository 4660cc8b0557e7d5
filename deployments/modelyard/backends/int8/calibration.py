"""Quantises a model on one sample of text, and measures the harm on another."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from modelyard.backends.int8.dense import Dense
from modelyard.backends.sample_texts import CALIBRATION, HELD_OUT
from modelyard.core.contracts import Precision
from modelyard.core.tensors import Tensor
from modelyard.models.pooling import cosines

logger = logging.getLogger(__name__)


class Quality(NamedTuple):
    measure: str
    harm: Callable[[Any, Any], float]
    """From the answers in float32, and those in int8."""
    limit: float
    tries_narrow: bool = True


def _divergence(exact: Tensor, rounded: Tensor) -> float:
    """Perplexity on the model's own text grows by the exponential of this."""
    exact, rounded = _log_softmax(exact), _log_softmax(rounded)
    return float(np.vecdot(np.exp(exact), exact - rounded).mean())


def _log_softmax(logits: Tensor) -> Tensor:
    shifted = logits - logits.max(1, keepdims=True)
    logprobs: Tensor = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return logprobs


def _cosine_loss(exact: Tensor, rounded: Tensor) -> float:
    return 1 - float(cosines(exact, rounded).min())


# The rules are a perplexity within 2% and a cosine of 0.999. A small sample must do twice as well.
LOGITS = Quality("rise in perplexity", _divergence, 0.01)
VECTORS = Quality("loss of cosine", _cosine_loss, 0.0005)
# 16-bit activations are not much slower, so 8-bit ones may use only this share of a limit.
_NARROW_SHARE = 0.25


def quantize(
    matrices: Sequence[Dense],
    answer: Callable[[Sequence[str]], Any],
    quality: Quality,
    precision: Precision,
) -> bool:
    """`answer` runs the model that has these matrices. Returns whether to use the result."""
    # BLAS rounds differently for each number of threads, and every replica must get the same
    # weights. Damaged ones show as a harm of NaN.
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        exact = answer(HELD_OUT)
        for matrix in matrices:
            matrix.forget_inputs()
        answer(CALIBRATION)
        for bits in (8, 16) if precision == "auto" and quality.tries_narrow else (16,):
            for matrix in matrices:
                matrix.quantize(narrow=bits == 8)
            harm = quality.harm(exact, answer(HELD_OUT))
            if harm <= _NARROW_SHARE * quality.limit:
                break
    for matrix in matrices:
        matrix.settle()
    is_used = harm <= quality.limit or precision == "int8"
    logger.info(
        "Using %s: with %d-bit activations, int8's %s is %.3f%%, and `auto` allows %g%%",
        *("int8" if is_used else "float32", bits, quality.measure, 100 * harm, 100 * quality.limit),
    )
    return is_used
