"""What a loaded version can do, as its host needs to know it."""

from collections.abc import Sequence
from typing import NamedTuple


class Traits(NamedTuple):
    abilities: Sequence[str] = ()
    """Each completes "It can ...". A version must have those of the one that it replaces."""
    warnings: Sequence[str] = ()
    tasks: Sequence[str] = ()
    context: int | None = None
    is_stateful: bool = False


def shared_traits(versions: Sequence[Traits]) -> tuple[tuple[str, ...], int | None]:
    """The tasks and the context that a request can count on, whichever version it gets."""
    first = versions[0].tasks if versions else ()
    tasks = tuple(task for task in first if all(task in one.tasks for one in versions))
    return tasks, min((one.context for one in versions if one.context), default=None)
