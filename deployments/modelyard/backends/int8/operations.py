"""The operations on a CPU in int8. No shape is fixed, so there is no padding to compute."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from modelyard.backends.contract import Batch
from modelyard.backends.int8 import elementwise
from modelyard.backends.int8.attention import Cache, Spans, whole_texts
from modelyard.backends.int8.dense import Dense
from modelyard.core.tensors import Tensor
from modelyard.generation.pages import PAGE
from modelyard.models.operations import (
    Attention,
    Embedding,
    HeadNorm,
    Linear,
    Norm,
    Rotary,
    map_layers,
)


def convert_layers(tree: Any) -> tuple[Any, list[Dense]]:
    """The model in this backend's layers, and its matrices, which are yet to be quantised."""
    matrices = []

    def floats(array: Any) -> Any:
        return None if array is None else np.asarray(array, np.float32, order="C")

    def convert(layer: Any) -> Any:
        match layer:
            case Linear(weight, bias, activation):
                matrices.append(Dense(floats(weight), floats(bias), activation))
                return matrices[-1]
            case Norm(epsilon, weight, bias):
                return elementwise.Norm(epsilon, floats(weight), floats(bias))
            case HeadNorm(epsilon, weight):
                return HeadNorm(epsilon, floats(weight))
            case Attention():
                return replace(layer, bias=floats(layer.bias))
        return layer

    return map_layers(convert, tree), matrices


class Int8Ops:
    def __init__(self, batch: Batch, caches: Sequence[Cache], scratch: Cache | None = None) -> None:
        """With `scratch` it runs an encoder, whose own keys and values last only for a layer."""
        self._batch, self._caches, self._scratch = batch, caches, scratch
        self._layer = 0
        self._turns: dict[Rotary, tuple[Tensor, Tensor]] = {}

    def embed(self, layer: Embedding, indices: Tensor) -> Any:
        return layer.table[indices].astype(np.float32, copy=False)

    def linear(self, layer: Any, hidden: Tensor) -> Any:
        return layer(hidden)

    def norm(self, layer: Any, hidden: Tensor) -> Any:
        return layer(hidden)

    def norm_heads(self, layer: HeadNorm, projected: Tensor) -> Tensor:
        elementwise.normalize_heads(projected, layer.weight, layer.epsilon)
        return projected

    def rotate(self, layer: Rotary, projected: Tensor) -> Tensor:
        if layer not in self._turns:
            angles = self._batch.positions.astype(np.float32)[:, None] * layer.frequencies
            self._turns[layer] = np.cos(angles), np.sin(angles)
        elementwise.rotate(projected, *self._turns[layer], layer.heads)
        return projected

    def attend(self, layer: Attention, projected: Tensor) -> Tensor:
        if self._scratch:
            cache, spans = self._scratch, self._texts
            cache.store(projected, spans)
        else:
            cache, spans = self._caches[self._layer], self._own
            cache.store_at(projected, self._entries)
        return cache.attend(projected, spans, layer.scale, layer.bias, layer.heads, layer.window)

    def store_source(self, layer: Attention, keys_values: Tensor) -> None:
        self._caches[self._layer].store_at(keys_values, self._entries)

    def attend_source(self, layer: Attention, queries: Tensor) -> Tensor:
        cache = self._caches[self._layer]
        return cache.attend(queries, self._source, layer.scale, layer.bias, layer.heads)

    def layers(self, run: Callable[..., Tensor], blocks: Sequence[Any], hidden: Tensor) -> Tensor:
        for self._layer, block in enumerate(blocks):
            hidden = run(self, block, hidden)
        return hidden

    @cached_property
    def _entries(self) -> Tensor:
        return self._batch.entries()

    @cached_property
    def _texts(self) -> Spans:
        return whole_texts(self._batch.lengths)

    @cached_property
    def _own(self) -> Spans:
        return self._paged(self._batch.pages, self._batch.positions + 1)

    @cached_property
    def _source(self) -> Spans:
        batch = self._batch
        return self._paged(batch.source_pages, np.repeat(batch.source_lengths, batch.lengths))

    def _paged(self, table: Tensor, seen: Tensor) -> Spans:
        first = self._batch.row_of_each_token() * table.shape[1]
        return Spans(first, seen, self._batch.positions, (table * PAGE).ravel())


def new_cache(entries: int, layer: Attention) -> Cache:
    return Cache(entries, layer.key_value_heads, layer.key_value_heads * layer.channels)
