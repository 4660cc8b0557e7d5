"""Where the engine's thread leaves one call's pieces for the event loop."""

import asyncio
from collections import deque
from dataclasses import replace

from modelyard.core.errors import ModelyardError
from modelyard.core.generation import Piece


class Inbox:
    """Wakes the loop only when it has to: on a CPU, its time is taken from the engine."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._items: deque[tuple[int, Piece | ModelyardError]] = deque()
        self._woken = asyncio.Event()
        self._wake_for_any = False

    def deliver(self, index: int, item: Piece | ModelyardError) -> None:
        """Called on the engine's thread."""
        self._items.append((index, item))
        if self._wake_for_any or isinstance(item, ModelyardError) or item.finish_reason:
            self._loop.call_soon_threadsafe(self._woken.set)

    async def collect(self, gather_seconds: float | None) -> list[Piece]:
        """At least one piece. Lets more gather for a while, or until a completion ends."""
        try:
            async with asyncio.timeout(gather_seconds):
                await self._woken.wait()
        except TimeoutError:
            pass
        self._woken.clear()
        self._wake_for_any = True
        while not self._items:
            await self._woken.wait()
            self._woken.clear()
        self._wake_for_any = False
        pieces = []
        while self._items:
            index, item = self._items.popleft()
            if isinstance(item, ModelyardError):
                raise item
            pieces.append(replace(item, index=index))
        return pieces
