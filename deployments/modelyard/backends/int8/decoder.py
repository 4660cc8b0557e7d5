"""A decoder in int8. A step's prefill and its decoding read the weights once between them."""

import copy
import mmap
from collections import abc
from typing import Any

import numba
import numpy as np

from modelyard.backends.cache_size import count_slots, size_cache
from modelyard.backends.contract import SCORED_AT_ONCE, Batch, Chosen
from modelyard.backends.int8 import cached, draw
from modelyard.backends.int8.encoder import TOKENS_AT_ONCE, text_groups
from modelyard.backends.int8.operations import Int8Ops, convert_layers, new_cache
from modelyard.backends.int8.threads import usable_threads
from modelyard.backends.xla.choosing import choose, log_probabilities
from modelyard.backends.xla.rows import bucket_for, doubling_buckets
from modelyard.core.contracts import LoadOptions
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Sequence
from modelyard.generation.pages import PAGE
from modelyard.models.operations import Decoder


class Int8Decoder:
    row_tokens = 2**31
    chunk_tokens = 64, 256
    runs_ahead = False

    def __init__(self, model: Decoder, device: Any, options: LoadOptions) -> None:
        """It computes in float32 until its `matrices` are quantised."""
        self._model, self.matrices = convert_layers(model)
        self._head, layer = self._model.head, model.attention
        self._threads = usable_threads(numba.config.NUMBA_NUM_THREADS, options.threads)
        entry_bytes = layer.key_value_heads * 2 * 2 * cached.shorts_for(layer.channels)
        self.cache_size = size_cache(model, model.layers * PAGE * entry_bytes, device, options)
        self.slots = count_slots(model, self.cache_size, options)
        # Only log-probabilities, which JAX computes, need fixed shapes.
        self._buckets = doubling_buckets(1, self.slots)
        self._allocate()

    def compile(self) -> None:
        for rows in {*self._buckets, SCORED_AT_ONCE}:
            logits = np.zeros((rows, self._head.output.outputs), np.float32)
            log_probabilities(logits, np.zeros(rows, np.int32))

    def encode(self, batch: Batch) -> None:
        numba.set_num_threads(self._threads)  # Numba keeps a number for each calling thread.
        for texts in text_groups(batch):
            ops = Int8Ops(texts, self._caches, self._scratch)
            self._model.encode(ops, self._model.weights, texts)

    def states(self, batch: Batch) -> Any:
        numba.set_num_threads(self._threads)
        return self._model.forward(Int8Ops(batch, self._caches), self._model.weights, batch)

    def logits(self, states: Tensor, outputs: Tensor | None = None) -> Any:
        return self._head.output(self._head.norm(states), outputs)

    def step(
        self, batch: Batch, prefills: int, sampled: abc.Sequence[Sequence], keeps_states: bool
    ) -> tuple[Tensor | None, list[Chosen]]:
        states = self.states(batch)
        if not sampled:
            return states, []
        logits = self._step_logits[: bucket_for(len(sampled), self._buckets)]
        self.logits(states[-len(sampled) :], logits[: len(sampled)])
        return states, [choose(logits, sampled, draw.sample)]

    def score(self, states: Tensor, tokens: Tensor) -> Chosen:
        return Chosen(len(tokens), tokens, log_probabilities(self.logits(states), tokens))

    def copy_page(self, origin: int, destination: int) -> None:
        for cache in self._caches:
            cache.copy(origin * PAGE, destination * PAGE, PAGE)

    def reset(self) -> None:
        """A failure leaves the caches in place."""

    def core_groups(self) -> list["Int8Decoder"]:
        """Cores that share each small product lose much of their time in passing data."""
        half, groups = self._threads // 2, []
        for threads in (half, self._threads - half) if half else ():
            groups.append(group := copy.copy(self))
            group._threads = threads
            group._allocate()
        return groups

    def _allocate(self) -> None:
        """Make all that a step writes to."""
        model, vocabulary = self._model, self._head.output.outputs
        entries = self.cache_size.pages * PAGE
        self._caches = [new_cache(entries, model.attention) for _ in range(model.layers)]
        self._scratch = new_cache(TOKENS_AT_ONCE + model.context, model.attention)
        # Mapped memory starts on a page, and JAX reads an aligned array without copying it.
        memory = mmap.mmap(-1, self._buckets[-1] * vocabulary * 4, mmap.MAP_PRIVATE)
        self._step_logits = np.frombuffer(memory, np.float32).reshape(-1, vocabulary)
