"""Keeping the ingress's event loop free while it builds a large answer."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

# Fewer take less time than a thread's hand-over is worth.
INLINE_ITEMS = 2000

Result = TypeVar("Result")


async def off_loop_if_large(items: int, work: Callable[[], Result]) -> Result:
    return work() if items < INLINE_ITEMS else await asyncio.to_thread(work)
