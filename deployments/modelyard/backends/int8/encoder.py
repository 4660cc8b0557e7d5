"""An encoder in int8."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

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
_GROUPS_FOR_A_CORE = 3

Result = TypeVar("Result")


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
        self._new_scratch = partial(new_cache, TOKENS_AT_ONCE + longest, layer)
        self._local = threading.local()
        self._cores = ThreadPoolExecutor(self._threads, "encoder")

    def embed(self, batch: Batch, pooling: tuple[str, ...]) -> Tensor:
        return np.stack(self._each_text(batch, lambda states: pool(states, pooling)))

    def states(self, batch: Batch) -> list[Tensor]:
        return self._each_text(batch, lambda states: states)

    def first_states(self, batch: Batch) -> Tensor:
        if (forward_some := self._forward_some) is None:
            return self.embed(batch, ("cls",))

        def run(ops: Int8Ops, texts: Batch) -> Tensor:
            return forward_some(ops, self._weights, texts, np.cumsum(texts.lengths) - texts.lengths)

        return np.concatenate(self._each_group(batch, run))

    def _each_text(self, batch: Batch, finish: Callable[[Tensor], Tensor]) -> list[Tensor]:
        def run(ops: Int8Ops, texts: Batch) -> list[Tensor]:
            states = self._forward(ops, self._weights, texts)
            return list(map(finish, np.split(states, np.cumsum(texts.lengths[:-1]))))

        return [text for group in self._each_group(batch, run) for text in group]

    def _each_group(self, batch: Batch, run: Callable[[Int8Ops, Batch], Result]) -> list[Result]:
        """Given enough groups, each core takes its own, and never waits for another."""

        def run_group(threads: int, texts: Batch) -> Result:
            numba.set_num_threads(threads)  # Numba keeps a number for each calling thread.
            if not hasattr(self._local, "scratch"):
                self._local.scratch = self._new_scratch()
            return run(Int8Ops(texts, (), self._local.scratch), texts)

        groups = list(text_groups(batch))
        # Until then a matrix adds up its inputs, which must come in order.
        is_quantized = self.matrices[0].is_quantized
        if is_quantized and len(groups) >= _GROUPS_FOR_A_CORE * self._threads > _GROUPS_FOR_A_CORE:
            return list(self._cores.map(partial(run_group, 1), groups))
        return [run_group(self._threads, texts) for texts in groups]


def text_groups(batch: Batch) -> Iterator[Batch]:
    groups = (np.cumsum(batch.lengths) - batch.lengths) // TOKENS_AT_ONCE
    for first, end in pairwise([*np.flatnonzero(np.diff(groups, prepend=-1)), batch.rows]):
        yield batch.cut(first, end)
