"""How far two answers may be apart and still count as the same."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tolerances:
    atol: float | None = None
    """For tensors. None is the default `rtol`, scaled down for a tensor whose values are all small:
    a fixed figure would pass any two tensors that lie below it."""
    rtol: float | None = None
    """For floats, as a share of the first answer's value. None is 1e-4, or more for 16 bits."""
    same_dtypes: bool = True
    min_cosine: float = 0.999
    max_length_change: float = 0.01
    """Of an embedding. A cosine cannot see that one side is no longer normalised."""
    min_overlap: float = 0.9
    """Of nearest neighbours, over many embeddings."""
    max_score_error: float = 0.01
    """For the score of a label, entity, document or target. A share of it, where it is above 1."""
    min_rank_agreement: float = 0.95
    """The share of pairs that are in the same order."""
