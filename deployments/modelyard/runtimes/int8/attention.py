"""Keys and values in float32, and attention over them, a token at a time."""

import mmap
from typing import NamedTuple

import numpy as np
from numba import prange

from modelyard.core.tensors import Tensor
from modelyard.runtimes.int8.elementwise import exp, f32
from modelyard.runtimes.int8.jit import kernel

_NO_BIAS = np.zeros((0, 0), np.float32)


class Spans(NamedTuple):
    """What each token attends to. Each has one int64 a token."""

    first: Tensor  # the cache's entry for position 0
    seen: Tensor  # how many positions it sees
    position: Tensor  # its own


def whole_texts(lengths: Tensor) -> Spans:
    """For texts that lie end to end, where a token sees all of its own."""
    first = np.repeat(np.cumsum(lengths, dtype=np.int64) - lengths, lengths)
    return Spans(first, np.repeat(lengths.astype(np.int64), lengths), np.arange(len(first)) - first)


class Cache:
    def __init__(self, entries: int, heads: int, width: int) -> None:
        """Only the pages that have been written take memory."""
        memory = mmap.mmap(-1, entries * 2 * width * 4, mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_NOHUGEPAGE"):
            memory.madvise(mmap.MADV_NOHUGEPAGE)
        self._held = np.frombuffer(memory, np.float32).reshape(heads, entries, 2, -1)

    def store(self, projected: Tensor, spans: Spans) -> None:
        """Each row of `projected` ends with a token's keys, then its values."""
        _store(self._held, projected, spans.first + spans.position)

    def attend(
        self, projected: Tensor, spans: Spans, scale: float = 1, bias: Tensor | None = None
    ) -> Tensor:
        """Each row of `projected` begins with a token's queries.

        `bias` is [heads, 2 * reach + 1], for keys from `reach` behind their query to as far ahead.
        """
        heads, _, _, channels = self._held.shape
        mixed = np.zeros((len(projected), heads * channels), np.float32)
        _attend(self._held, projected, *spans, scale, _NO_BIAS if bias is None else bias, mixed)
        return mixed

    def copy(self, origin: int, destination: int, count: int) -> None:
        self._held[:, destination : destination + count] = self._held[:, origin : origin + count]


@kernel("void(f4[:, :, :, ::1], f4[:, ::1], i8[::1])")
def _store(held: Tensor, projected: Tensor, entries: Tensor) -> None:
    heads, _, _, channels = held.shape
    for token, entry in enumerate(entries):
        keys_values = projected[token, -2 * heads * channels :]
        for part in range(2):
            for head in range(heads):
                source = keys_values[(part * heads + head) * channels :]
                for n in range(channels):
                    held[head, entry, part, n] = source[n]


@kernel("void(f4[:, :, ::1], f4[::1], f4, f4[::1], f4[::1])")
def _attend_head(held: Tensor, query: Tensor, scale: float, scores: Tensor, mixed: Tensor) -> None:
    """`scores` comes holding the bias, and `mixed` zeros."""
    count, _, channels = held.shape
    peak = f32(-np.inf)
    for key in range(count):
        score = f32(0)
        for n in range(channels):
            score += query[n] * held[key, 0, n]
        scores[key] += score * scale
        peak = max(peak, scores[key])
    total = f32(0)
    for key in range(count):
        scores[key] = exp(scores[key] - peak)
        total += scores[key]
    for key in range(count):
        share = scores[key] / total
        for n in range(channels):
            mixed[n] += share * held[key, 1, n]


@kernel(
    "void(f4[:, :, :, ::1], f4[:, ::1], i8[::1], i8[::1], i8[::1], f4, f4[:, ::1], f4[:, ::1])",
    parallel=True,
)
def _attend(
    held: Tensor,
    projected: Tensor,
    first: Tensor,
    count: Tensor,
    position: Tensor,
    scale: float,
    bias: Tensor,
    mixed: Tensor,
) -> None:
    heads, _, _, channels = held.shape
    reach = bias.shape[1] // 2
    # A head at a time, so that a prompt's keys stay in the CPU's cache.
    for task in prange(heads * len(first)):
        head, token = divmod(np.int64(task), len(first))
        scores = np.zeros(count[token], np.float32)
        if reach:
            for key in range(len(scores)):
                scores[key] = bias[head, reach + min(max(key - position[token], -reach), reach)]
        start, end = head * channels, (head + 1) * channels
        seen = held[head, first[token] : first[token] + count[token]]
        _attend_head(seen, projected[token, start:end], scale, scores, mixed[token, start:end])
