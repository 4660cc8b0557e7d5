"""Waits that can all be ended from outside."""

import asyncio
import math
from collections.abc import Awaitable
from typing import TypeVar

Result = TypeVar("Result")


class Waits:
    """They share one timer, set for the earliest deadline, since nearly all end before theirs."""

    def __init__(self) -> None:
        self._deadlines: dict[asyncio.Timeout, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf
        self.interruptions = 0

    async def wait(self, awaitable: Awaitable[Result], deadline: float | None = None) -> Result:
        """Raises `TimeoutError` at `deadline`, on the loop's clock, or at `interrupt`."""
        deadline = math.inf if deadline is None else deadline
        async with asyncio.Timeout(None) as timeout:
            self._deadlines[timeout] = deadline
            if deadline < self._due:
                self._set_timer(deadline)
            try:
                return await awaitable
            finally:
                self._deadlines.pop(timeout, None)
                if not self._deadlines:
                    self._set_timer(math.inf)

    def interrupt(self) -> None:
        self.interruptions += 1
        self._expire(math.inf)

    def _expire(self, due: float) -> None:
        for timeout in [one for one, deadline in self._deadlines.items() if deadline <= due]:
            del self._deadlines[timeout]
            timeout.reschedule(0)
        self._set_timer(min(self._deadlines.values(), default=math.inf))

    def _set_timer(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._due = None, due
        if due < math.inf:
            self._timer = asyncio.get_running_loop().call_at(due, self._expire, due)
