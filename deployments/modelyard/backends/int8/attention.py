"""Keys and values, and attention over them, a token at a time."""

import math
import mmap
from typing import NamedTuple

import numpy as np
from numba import prange

from modelyard.backends.int8 import cached
from modelyard.backends.int8.elementwise import exp, f32
from modelyard.backends.int8.jit import inlined, kernel
from modelyard.core.tensors import Tensor
from modelyard.generation.pages import PAGE

_WHOLE_VECTORS = 32
_TOKENS_AT_ONCE = 16  # one thread's piece of work, for one head
_WORTH_SHARING = 4096  # fewer keys' values are stored sooner than another thread could join in
_NO_BIAS = np.zeros((0, 0), np.float32)
_NO_PAGES = np.zeros(0, np.int64)


class Spans(NamedTuple):
    """What each token attends to. Each has one int64 a token."""

    first: Tensor  # the cache's entry for position 0; with `pages`, its first index there
    seen: Tensor  # how many positions it sees
    position: Tensor  # its own
    pages: Tensor | None = None
    """Page tables end to end, with each page as its first entry."""


def whole_texts(lengths: Tensor) -> Spans:
    """For texts that lie end to end, where a token sees all of its own."""
    first = np.repeat(np.cumsum(lengths, dtype=np.int64) - lengths, lengths)
    return Spans(first, np.repeat(lengths.astype(np.int64), lengths), np.arange(len(first)) - first)


class Cache:
    def __init__(self, entries: int, heads: int, width: int) -> None:
        """Only the pages that have been written take memory."""
        self._width = width
        shape = heads, entries, 2, cached.shorts_for(width // heads)
        memory = mmap.mmap(-1, 2 * math.prod(shape), mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_NOHUGEPAGE"):
            memory.madvise(mmap.MADV_NOHUGEPAGE)
        self._held = np.frombuffer(memory, np.int16).reshape(shape)

    def store(self, projected: Tensor, spans: Spans) -> None:
        """Each row of `projected` ends with a token's keys, then its values."""
        self.store_at(projected, spans.first + spans.position)

    def store_at(self, projected: Tensor, entries: Tensor) -> None:
        _store(self._held, projected, self._width, entries)

    def attend(
        self,
        projected: Tensor,
        spans: Spans,
        scale: float = 1,
        bias: Tensor | None = None,
        heads: int | None = None,
        window: int | None = None,
    ) -> Tensor:
        """Each row of `projected` begins with a token's queries.

        `bias` is [heads, 2 * reach + 1], for keys from `reach` behind their query to as far ahead.
        The queries' `heads` may be a multiple of the cache's. With a `window`, a token attends to
        only that many of the last positions that it sees.
        """
        heads = heads or len(self._held)
        mixed = np.empty((len(projected), self._width // len(self._held) * heads), np.float32)
        first, seen, position, pages = spans
        pages, bias = _NO_PAGES if pages is None else pages, _NO_BIAS if bias is None else bias
        settings = heads, window or 0, scale, bias
        _attend(self._held, projected, first, seen, position, pages, *settings, mixed)
        return mixed

    def copy(self, origin: int, destination: int, count: int) -> None:
        self._held[:, destination : destination + count] = self._held[:, origin : origin + count]


@kernel("void(i2[:, :, :, ::1], f4[:, ::1], i8, i8[::1], i8)")
def _store_head(held: Tensor, projected: Tensor, width: int, entries: Tensor, head: int) -> None:
    channels = width // len(held)
    for token, entry in enumerate(entries):
        for part in range(2):
            start = projected.shape[1] - (2 - part) * width + head * channels
            cached.write_vector(projected[token, start : start + channels], held[head, entry, part])


@kernel("void(i2[:, :, :, ::1], f4[:, ::1], i8, i8[::1])", parallel=True)
def _store(held: Tensor, projected: Tensor, width: int, entries: Tensor) -> None:
    if len(entries) * width < _WORTH_SHARING:
        for head in range(len(held)):
            _store_head(held, projected, width, entries, head)
    else:
        for head in prange(len(held)):
            _store_head(held, projected, width, entries, head)


@inlined
def _exponentiate(scores: Tensor, count: int, peak: np.float32) -> np.float32:
    """Softmax but for its division. Returns what to divide by."""
    total = f32(0)
    # Past the end, since a loop's remainder would be done a value at a time.
    for key in range(count + -count % _WHOLE_VECTORS):
        scores[key] = exp(scores[key] - peak) if np.int32(key) < np.int32(count) else f32(0)
        total += scores[key]
    return total


@kernel(
    "void(i2[:, :, :, ::1], f4[:, ::1], i8[::1], i8[::1], i8[::1], i8[::1], i8, i8, f4, "
    "f4[:, ::1], f4[:, ::1])",
    parallel=True,
)
def _attend(
    held: Tensor,
    projected: Tensor,
    first: Tensor,
    count: Tensor,
    position: Tensor,
    pages: Tensor,
    heads: int,
    window: int,
    scale: float,
    bias: Tensor,
    mixed: Tensor,
) -> None:
    channels, reach = mixed.shape[1] // heads, bias.shape[1] // 2
    pieces, most = -(-len(first) // _TOKENS_AT_ONCE), count.max()
    stride = PAGE if len(pages) else most
    # A head at a time, so that a prompt's keys stay in the CPU's cache.
    for task in prange(heads * pieces):
        head, piece = divmod(np.int64(task), pieces)
        entries = held[head * len(held) // heads]
        scores = np.zeros(most + _WHOLE_VECTORS, np.float32)
        query, sums = np.zeros(held.shape[3], np.float32), np.empty(held.shape[3], np.float32)
        start = int(piece * _TOKENS_AT_ONCE)
        for token in range(start, min(start + _TOKENS_AT_ONCE, len(first))):
            seen = count[token]
            oldest = max(seen - window, 0) if window else 0
            for key in range(seen - oldest):
                ahead = min(max(oldest + key - position[token], -reach), reach)
                scores[key] = bias[head, reach + ahead] if reach else 0
            own_query = projected[token, head * channels :]
            for n in range(channels):
                query[n] = own_query[n] * scale

            peak = f32(-np.inf)
            first_page, end_page = oldest // stride, -(-seen // stride)
            for page in range(first_page, end_page):
                at = pages[first[token] + page] if len(pages) else first[token]
                key, skipped = page * stride, max(oldest - page * stride, 0)
                keys = entries[at + skipped : at + min(stride, seen - key)]
                peak = max(peak, cached.score_keys(keys, query, scores[key + skipped - oldest :]))
            share = f32(1) / _exponentiate(scores, seen - oldest, peak)
            sums[:] = 0
            for page in range(first_page, end_page):
                at = pages[first[token] + page] if len(pages) else first[token]
                key, skipped = page * stride, max(oldest - page * stride, 0)
                values = entries[at + skipped : at + min(stride, seen - key)]
                cached.add_values(values, scores[key + skipped - oldest :], sums)

            own_mix = mixed[token, head * channels :]
            for n in range(channels):
                own_mix[n] = sums[n] * share
