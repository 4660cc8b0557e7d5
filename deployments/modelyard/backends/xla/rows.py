"""Running one row's function over a batch, in the way that suits the device."""

from collections.abc import Callable, Iterable
from typing import Any

import jax


def map_rows(function: Callable[..., Any], *rows: Any, in_turn: bool) -> Any:
    """Apply `function` along the first axis of each argument.

    A CPU does best `in_turn`: each row stays in its cache, and loops and branches cost only what
    that row needs. An accelerator does best with all rows at once.
    """
    if in_turn:
        return jax.lax.map(lambda row: function(*row), rows)
    return jax.vmap(function)(*rows)


def doubling_buckets(smallest: int, largest: int) -> tuple[int, ...]:
    """(2, 12) -> (2, 4, 8, 12)."""
    if smallest >= largest:
        return (smallest,)
    return (smallest, *doubling_buckets(min(2 * smallest, largest), largest))


def bucket_for(count: int, buckets: Iterable[int]) -> int:
    return next(size for size in buckets if size >= count)
