"""Whether an encoder in a lower precision still gives the answers of float32."""

from typing import NamedTuple

import numpy as np

from modelyard.core.tensors import Tensor
from modelyard.models.pooling import cosines

# The share of labels that change is well under this, since few texts lie near a boundary.
MOST_LOGIT_ERROR = 0.02


class Sample(NamedTuple):
    """A model's answers for sample texts."""

    vectors: Tensor
    logits: Tensor | None


def least_cosine(exact: Sample, rounded: Sample) -> float:
    return float(cosines(exact.vectors, rounded.vectors).min())


def logit_error(exact: Sample, rounded: Sample) -> float:
    """The mean error, as a share of the logits' spread. 0 for a model with no head."""
    if exact.logits is None or rounded.logits is None:
        return 0
    return float(np.abs(exact.logits - rounded.logits).mean() / max(exact.logits.std(), 1e-12))
