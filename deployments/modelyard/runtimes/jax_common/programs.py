"""Every program that a decoder runs, compiled ahead for each bucket.

A compiled program refuses a shape that it was not made for, so nothing can compile later.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self

import jax
import numpy as np

from modelyard.runtimes.jax_common import attention, sampling
from modelyard.runtimes.jax_common.device import Placement

TILE = 16
"""The tokens in one row of a prefill."""


class Program:
    def __init__(self, compiling: Future[Any]) -> None:
        self._compiling = compiling

    def __call__(self, *arguments: Any) -> Any:
        return self._compiling.result()(*arguments)


class Compiler:
    """XLA compiles without the GIL while the caller traces the next program. Leaving waits."""

    def __init__(self, placement: Placement) -> None:
        self._everywhere = placement.everywhere
        self._pool = ThreadPoolExecutor(4)
        self._pending: list[Future[Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown()
        for compiling in self._pending:
            compiling.result()

    def spec(self, *shape: int, dtype: Any = np.float32) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=self._everywhere)

    def rows(self, count: int) -> attention.Rows:
        return attention.Rows(*[self.spec(count, dtype=np.int32)] * 3)

    def add(
        self, function: Callable[..., Any], *arguments: Any, donate: int | None = None
    ) -> Program:
        jitted = jax.jit(function, donate_argnums=donate, out_shardings=self._everywhere)
        self._pending.append(self._pool.submit(jitted.lower(*arguments).compile))
        return Program(self._pending[-1])


class DecoderPrograms:
    """Each kind of program is a dict keyed by the number of rows.

    `block` takes its weights, the cache, the hidden states, the rows, and then `context`.
    """

    def __init__(
        self,
        compiler: Compiler,
        *,
        block: Callable[..., Any],
        block_weights: Any,
        cache: Any,
        head: Callable[..., Any],
        head_weights: Any,
        decode_buckets: tuple[int, ...],
        prefill_buckets: tuple[int, ...],
        on_cpu: bool,
        context: Callable[[int], tuple[Any, ...]] = lambda rows: (),
    ) -> None:
        self.decode_buckets = decode_buckets
        self.prefill_buckets = prefill_buckets
        self.positions: int = cache.shape[1] * attention.PAGE
        vocabulary, width = head_weights.weight.shape
        add, spec = compiler.add, compiler.spec

        def add_block(rows: int, tokens: int) -> Program:
            arguments = (spec(rows * tokens, width), compiler.rows(rows), *context(rows))
            return add(block, block_weights, cache, *arguments, donate=1)

        self.prefill = {rows: add_block(rows, TILE) for rows in prefill_buckets}
        self.decode = {rows: add_block(rows, 1) for rows in decode_buckets}
        self.copy_slot = add(attention.copy_slot, cache, *[spec(dtype=np.int32)] * 3, donate=0)

        sample = partial(sampling.sample, in_turn=on_cpu)
        self.penalise: dict[int, Program] = {}
        self.sample: dict[int, Program] = {}
        for rows in decode_buckets:
            logits = spec(rows, vocabulary)
            penalties = sampling.penalties_for([], rows, self.positions)
            self.penalise[rows] = add(sampling.penalise, logits, penalties)
            self.sample[rows] = add(sample, logits, sampling.sampling_for([], rows))

        self.head: dict[int, Program] = {}
        self.log_probabilities: dict[int, Program] = {}
        for rows in sorted({*decode_buckets, TILE}):
            logits, tokens = spec(rows, vocabulary), spec(rows, dtype=np.int32)
            self.head[rows] = add(head, head_weights, spec(rows, width))
            self.log_probabilities[rows] = add(sampling.log_probabilities, logits, tokens)
