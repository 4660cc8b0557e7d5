"""Every program that GPT-2 runs, compiled ahead for each bucket.

A compiled program refuses a shape that it was not made for, so nothing can compile later.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from modelyard.runtimes.gpt2 import network
from modelyard.runtimes.gpt2.weights import Weights
from modelyard.runtimes.jax_common import sampling
from modelyard.runtimes.jax_common.rows import doubling_buckets

TILE = 16
"""The tokens in one row of a prefill."""


class Programs:
    """Each kind of program is a dict keyed by the number of rows."""

    def __init__(
        self, architecture: network.Architecture, weights: Weights, cache: Any, slots: int
    ) -> None:
        positions, width = weights.position_embedding.shape
        vocabulary = len(weights.token_embedding)
        # On the CPU backend a matmul of one row is slower than one of two.
        self.decode_buckets = doubling_buckets(2, slots)
        # A CPU is at full speed by 128 tokens; an accelerator wants many more.
        self.prefill_buckets = (1, 2, 4, 8) if architecture.on_cpu else (2, 8, 32, 64)
        head_buckets = sorted({*self.decode_buckets, TILE})

        def spec(*shape: int, dtype: Any = np.float32) -> Any:
            return jax.ShapeDtypeStruct(shape, dtype, sharding=cache.sharding)

        def block_arguments(rows: int, tokens: int) -> tuple[Any, ...]:
            description = network.Rows(*[spec(rows, dtype=np.int32)] * 3)
            return weights.blocks[0], cache, spec(rows * tokens, width), description

        block = jax.jit(partial(network.block, architecture), donate_argnums=1)
        head = jax.jit(partial(network.head, architecture))
        penalise = jax.jit(sampling.penalise)
        sample = jax.jit(partial(sampling.sample, in_turn=architecture.on_cpu))
        log_probabilities = jax.jit(sampling.log_probabilities)

        self.prefill: dict[int, Any] = {}
        self.decode: dict[int, Any] = {}
        self.head: dict[int, Any] = {}
        self.penalise: dict[int, Any] = {}
        self.sample: dict[int, Any] = {}
        self.log_probabilities: dict[int, Any] = {}
        # XLA compiles without the GIL, while this thread traces the next program.
        with ThreadPoolExecutor(4) as pool:
            pending = []

            def add(kind: dict[int, Any], rows: int, function: Any, *arguments: Any) -> None:
                pending.append((kind, rows, pool.submit(function.lower(*arguments).compile)))

            for rows in self.prefill_buckets:
                add(self.prefill, rows, block, *block_arguments(rows, TILE))
            for rows in self.decode_buckets:
                logits = spec(rows, vocabulary)
                penalties = sampling.penalties_for([], rows, positions)
                add(self.decode, rows, block, *block_arguments(rows, 1))
                add(self.penalise, rows, penalise, logits, penalties)
                add(self.sample, rows, sample, logits, sampling.sampling_for([], rows))
            for rows in head_buckets:
                logits, tokens = spec(rows, vocabulary), spec(rows, dtype=np.int32)
                add(self.head, rows, head, weights.head, spec(rows, width))
                add(self.log_probabilities, rows, log_probabilities, logits, tokens)
            for kind, rows, compiling in pending:
                kind[rows] = compiling.result()
