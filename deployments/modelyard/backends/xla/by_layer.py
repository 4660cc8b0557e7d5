"""A decoder on a CPU: a program for each layer, and attention that reads only the pages in use."""

from collections import abc
from functools import partial
from typing import Any, cast

import jax
import numpy as np

from modelyard.backends.contract import Chosen
from modelyard.backends.xla import sampling
from modelyard.backends.xla.choosing import choose, log_probabilities
from modelyard.backends.xla.decoder import Shapes, XlaDecoder
from modelyard.backends.xla.device import has_avx512
from modelyard.backends.xla.layer_programs import LayerOps
from modelyard.backends.xla.operations import Padded
from modelyard.backends.xla.rows import doubling_buckets
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Sequence
from modelyard.models.operations import Ops, logits

_sample = jax.jit(partial(sampling.sample, in_turn=True))


class ByLayerDecoder(XlaDecoder):
    row_tokens = 16
    chunk_tokens = 64, 256
    runs_ahead = False

    def score(self, states: Tensor, tokens: Tensor) -> Chosen:
        return Chosen(len(tokens), tokens, log_probabilities(self._logits(states), tokens))

    def _shapes(self, most_pages: int) -> tuple[Shapes, Shapes]:
        # A CPU is at full speed by 128 tokens. With an encoder, only scoring has much to prefill.
        prefills: tuple[int, ...] = (4,) if self.model.encode else (1, 2, 4, 8)
        if self._style.dtype == np.float32 and has_avx512():
            # Under 64 tokens its products sum in other orders, so a cached prefix would show.
            prefills = prefills[-2:]
        # A product of one row is slower than one of two, and up to 16 cost little more.
        decodes = doubling_buckets(2, self.slots)
        if self.slots > 16:
            decodes = (4, *doubling_buckets(16, self.slots))
        return Shapes(self.row_tokens, {most_pages: prefills}), Shapes(1, {most_pages: decodes})

    def _prefill(self, batch: Padded, depth: int | None = None) -> Any:
        ops = LayerOps(self._style, self._everywhere, batch, self._caches, depth)
        return self.model.forward(cast(Ops, ops), self.model.weights, batch)

    def _decode(self, batch: Padded, sequences: abc.Sequence[Sequence]) -> Chosen:
        return choose(self._logits(self._prefill(batch)), sequences, self._sample)

    def _warm_prefill(self, batch: Padded) -> None:
        self._prefill(batch, depth=1)

    def _warm_decode(self, batch: Padded) -> None:
        found = self._logits(self._prefill(batch, depth=1))
        log_probabilities(found, choose(found, [], self._sample).tokens)

    def _logits(self, hidden: Any) -> Any:
        return LayerOps(self._style, self._everywhere).layers(logits, [self.model.head], hidden)

    def _sample(self, adjusted: Any, settings: sampling.Sampling) -> Any:
        return _sample(jax.device_put(adjusted, self._everywhere), settings)
