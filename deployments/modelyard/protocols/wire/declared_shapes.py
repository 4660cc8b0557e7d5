"""Shapes that a client declares, checked before any memory is spent on them."""

import math
from collections.abc import Sequence

from modelyard.config.schema import Limits
from modelyard.core.errors import InvalidRequest, TooLarge, excerpt
from modelyard.gateway.arguments import check_rows

MAX_RANK = 32


class ShapeBudget:
    """One request's tensors may together be no larger than its body could have been."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._bytes_left = limits.max_body_bytes

    def spend(self, field: str, shape: Sequence[int], item_bytes: int) -> int:
        """Returns the number of elements."""
        if len(shape) > MAX_RANK or any(size < 0 for size in shape):
            raise InvalidRequest(
                f"{field}: a shape is up to {MAX_RANK} sizes, none negative, "
                f"got {excerpt(list(shape))}"
            )
        check_rows(field, shape[0] if shape else 1, self._limits)
        # An empty tensor's other sizes count too: a model may allocate by them.
        self._bytes_left -= math.prod(max(size, 1) for size in shape) * item_bytes
        if self._bytes_left < 0:
            raise TooLarge(
                f"{field}: shape {list(shape)} takes the request past "
                f"{self._limits.max_body_bytes:,} bytes. Send less, or raise limits.max_body_bytes."
            )
        return math.prod(shape)
