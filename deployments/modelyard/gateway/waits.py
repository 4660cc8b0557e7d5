"""Waits that can all be ended from outside."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

Result = TypeVar("Result")


class Waits:
    def __init__(self) -> None:
        self._open: set[asyncio.Timeout] = set()
        self.interruptions = 0

    async def wait(self, awaitable: Awaitable[Result], deadline: float | None = None) -> Result:
        """Raises `TimeoutError` at `deadline`, on the loop's clock, or at `interrupt`."""
        async with asyncio.timeout_at(deadline) as timeout:
            self._open.add(timeout)
            try:
                return await awaitable
            finally:
                self._open.discard(timeout)

    def interrupt(self) -> None:
        self.interruptions += 1
        for timeout in self._open:
            if not timeout.expired():
                timeout.reschedule(0)
