"""Writes a large answer on a thread, in pieces so small that the event loop runs between them."""

import asyncio
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from modelyard.core.tensors import STRING, PackedTensor
from modelyard.protocols.wire.json_text import dump_json

# About 5 ms of numbers in arrays.
PIECE_NUMBERS = 100_000
# What one Python object costs, in such numbers.
OBJECT_NUMBERS = 20
# The items of a longer list are taken to be small.
_LONG_LIST = 1000


async def dump_answer(numbers: int, build: Callable[[], object]) -> bytes:
    """The same bytes as `dump_json(build())`. `numbers` is roughly what it holds."""
    if numbers <= PIECE_NUMBERS:
        return dump_json(build())
    return await asyncio.to_thread(lambda: b"".join(_pieces(build())))


async def dump_results(objects: int, rows: Iterator[object]) -> bytes:
    """`{"results": rows}`. Held as objects all at once, they would take six times their bytes."""
    numbers = objects * OBJECT_NUMBERS
    return await dump_answer(
        numbers, lambda: {"results": rows if numbers > PIECE_NUMBERS else list(rows)}
    )


def numbers_in(tensors: Iterable[PackedTensor]) -> int:
    return sum(math.prod(t.shape) * (OBJECT_NUMBERS if t.dtype == STRING else 1) for t in tensors)


def _pieces(value: object) -> Iterator[bytes]:
    if isinstance(value, dict):
        members = ([dump_json(key), b":", *_pieces(item)] for key, item in value.items())
        yield from _enclosed(b"{", members, b"}")
    elif isinstance(value, Iterator) or (isinstance(value, list) and len(value) > _LONG_LIST):
        yield from _enclosed(b"[", ([dump_json(item)] for item in value), b"]")
    elif isinstance(value, np.ndarray) and value.size > PIECE_NUMBERS:
        rows = PIECE_NUMBERS * len(value) // value.size
        blocks = ([dump_json(value[i : i + rows])[1:-1]] for i in range(0, len(value), rows or 1))
        yield from _enclosed(b"[", blocks if rows else map(_pieces, value), b"]")
    elif isinstance(value, list):
        yield from _enclosed(b"[", map(_pieces, value), b"]")
    else:
        yield dump_json(value)


def _enclosed(opening: bytes, items: Iterable[Iterable[bytes]], closing: bytes) -> Iterator[bytes]:
    yield opening
    for index, item in enumerate(items):
        if index:
            yield b","
        yield from item
    yield closing
