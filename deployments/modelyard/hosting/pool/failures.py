"""What has gone wrong with a pool's models, and when each may be tried again."""

import logging
import math
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from modelyard.core.errors import ModelUnavailable
from modelyard.hosting.host import FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS
from modelyard.hosting.pool.catalog import Entry

logger = logging.getLogger(__name__)

SET_ASIDE_SECONDS = 600.0
CRASHES_TO_BLAME = 3


@dataclass(frozen=True)
class _Failure:
    entry: Entry
    message: str
    retry_at: float
    forget_at: float


class Failures:
    """A failure belongs to a model's files as they were, and ends when they change."""

    def __init__(self) -> None:
        self._failures: dict[str, _Failure] = {}
        self.lost_states: dict[str, str] = {}
        """By model, a warning that stays."""
        self.untold: set[str] = set()
        """Models that have lost their state, of which no caller has heard."""
        self._unexplained: deque[set[str]] = deque(maxlen=CRASHES_TO_BLAME)

    @property
    def messages(self) -> dict[str, str]:
        return {name: failure.message for name, failure in self._failures.items()}

    def record(
        self, name: str, entry: Entry, message: str, seconds: float = FIRST_RETRY_SECONDS
    ) -> ModelUnavailable:
        """Gives the error for its callers, who get it for `seconds`."""
        now = time.monotonic()
        self._failures[name] = _Failure(
            entry, message, now + seconds, now + max(seconds, SET_ASIDE_SECONDS)
        )
        logger.error("%s: %s", name, message)
        return unavailable(name, message)

    def set_aside(self, name: str, entry: Entry, cause: str) -> ModelUnavailable:
        self._unexplained.clear()
        message = (
            f"It is set aside, since {cause.rstrip('.')}. It is tried again when its files "
            f"change, or in {SET_ASIDE_SECONDS / 60:g} minutes."
        )
        return self.record(name, entry, message, SET_ASIDE_SECONDS)

    def too_large(self, name: str, entry: Entry, taken: int, max_memory: int) -> ModelUnavailable:
        message = (
            f"It takes {mebibytes(taken)}, and its pool's `max_memory` is {mebibytes(max_memory)}. "
            "Raise that, or give the model an application of its own."
        )
        # Unless its files bear that out, a neighbour's large request may have been counted.
        is_certain = entry.files.largest_bytes > max_memory
        return self.record(name, entry, message, math.inf if is_certain else LAST_RETRY_SECONDS)

    def check(self, name: str, entry: Entry) -> None:
        """Raises `ModelUnavailable` if it is not to be loaded now."""
        if entry.error:
            raise unavailable(name, entry.error)
        failure = self._failures.get(name)
        if failure and failure.entry == entry and time.monotonic() < failure.retry_at:
            raise unavailable(name, failure.message)

    def clear(self, name: str) -> None:
        self._failures.pop(name, None)

    def forget_outdated(self, entries: Mapping[str, Entry]) -> None:
        self._failures = {
            name: failure
            for name, failure in self._failures.items()
            if entries.get(name) == failure.entry and time.monotonic() < failure.forget_at
        }
        self.lost_states = {n: text for n, text in self.lost_states.items() if n in entries}
        self.untold &= entries.keys()

    def lose_state(self, name: str, cause: str) -> None:
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        self.lost_states[name] = f"It lost its state at {when}, since {cause}."
        logger.warning("%s: %s", name, self.lost_states[name])

    def tell_of_lost_state(self, name: str) -> ModelUnavailable:
        self.untold.discard(name)
        return ModelUnavailable(
            f"Model {name!r} is stateful. {self.lost_states[name]} "
            "The next request finds it as its files have it."
        )

    def always_present(self, running: set[str]) -> set[str]:
        """Given those at a crash: those at each of the last few that no model was blamed for."""
        self._unexplained.append(running)
        is_enough = len(self._unexplained) == CRASHES_TO_BLAME
        return set.intersection(*self._unexplained) if is_enough else set()


def unavailable(name: str, message: str) -> ModelUnavailable:
    return ModelUnavailable(f"Model {name!r} cannot be served: {message}")


def mebibytes(count: float) -> str:
    return f"{count / 2**20:,.0f} MiB"
