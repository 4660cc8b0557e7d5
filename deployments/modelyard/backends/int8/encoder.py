"""An encoder in int8."""

import threading
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numba
import numpy as np

from modelyard.backends.contract import Batch
from modelyard.backends.int8.operations import Int8Ops, convert_layers, new_cache
from modelyard.backends.int8.threads import usable_threads
from modelyard.core.tensors import Tensor
from modelyard.models.operations import Attention, Forward
from modelyard.models.pooling import pool

TOKENS_AT_ONCE = 384
"""About this many go through together: few enough that their states stay in the CPU's cache."""


class Int8Encoder:
    def __init__(
        self,
        forward: Forward,
        weights: Any,
        layer: Attention,
        longest: int,
        threads: int | None,
        forward_some: Callable[..., Tensor] | None = None,
    ) -> None:
        """It computes in float32 until its `matrices` are quantised.

        `forward_some` also takes the indices of the tokens whose states are wanted.
        """
        self._forward, self._forward_some = forward, forward_some
        self._weights, self.matrices = convert_layers(weights)
        self._threads = usable_threads(numba.config.NUMBA_NUM_THREADS, threads)
        self._scratch = new_cache(TOKENS_AT_ONCE + longest, layer)
        self._scratch_lock = threading.Lock()

    def embed(self, batch: Batch, pooling: tuple[str, ...]) -> Tensor:
        return np.stack([pool(states, pooling) for states in self._each_text(batch)])

    def states(self, batch: Batch) -> list[Tensor]:
        return list(self._each_text(batch))

    def first_states(self, batch: Batch) -> Tensor:
        if self._forward_some is None:
            return self.embed(batch, ("cls",))
        parts = [
            self._run(self._forward_some, texts, np.cumsum(texts.lengths) - texts.lengths)
            for texts in text_groups(batch)
        ]
        return np.concatenate(parts)

    def _each_text(self, batch: Batch) -> Iterator[Tensor]:
        for texts in text_groups(batch):
            yield from np.split(self._run(self._forward, texts), np.cumsum(texts.lengths[:-1]))

    def _run(self, forward: Callable[..., Tensor], texts: Batch, *more: Tensor) -> Tensor:
        numba.set_num_threads(self._threads)  # Numba keeps a number for each calling thread.
        with self._scratch_lock:
            return forward(Int8Ops(texts, (), self._scratch), self._weights, texts, *more)


def text_groups(batch: Batch) -> Iterator[Batch]:
    groups = (np.cumsum(batch.lengths) - batch.lengths) // TOKENS_AT_ONCE
    for first, end in pairwise([*np.flatnonzero(np.diff(groups, prepend=-1)), batch.rows]):
        yield batch.cut(first, end)
