"""Bounds the memory of decoded images, since a file of a few bytes can become megabytes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

DECODED_BYTES = 2**30


class DecodingQueue:
    """Requests wait as files, in the order in which they came. One that is too large goes alone."""

    def __init__(self, capacity: int = DECODED_BYTES) -> None:
        self._capacity, self._taken = capacity, 0
        self._first_in_line = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def room_for(self, size: int) -> AsyncIterator[None]:
        async with self._first_in_line:
            while self._taken and self._taken + size > self._capacity:
                self._freed.clear()
                await self._freed.wait()
            self._taken += size
        try:
            yield
        finally:
            self._taken -= size
            self._freed.set()
