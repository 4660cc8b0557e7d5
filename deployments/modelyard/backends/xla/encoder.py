"""Runs an encoder over packed texts: BERT for its vectors, or T5's for its decoder."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from modelyard.backends.contract import Batch
from modelyard.backends.xla.device import EXACT, Placement
from modelyard.backends.xla.layer_programs import LayerOps
from modelyard.backends.xla.operations import Padded, Style, TracedOps
from modelyard.backends.xla.packing import Block, Packer
from modelyard.core.tensors import Tensor
from modelyard.models.operations import Forward, Ops
from modelyard.models.pooling import pool, pooling_weights

NOWHERE = 2**31 - 1
"""An entry or a slot that is past the last, so that what is written to it is dropped."""
FIRST_TOKEN = ("cls",)
# Bounds the packer's search, and the token vectors that are held at once.
_TEXTS_PER_ROUND = 128


class XlaEncoder:
    def __init__(
        self, forward: Forward, weights: Any, placement: Placement, longest: int, style: Style
    ) -> None:
        """`weights` are on the devices already."""
        self.weights = weights
        self._forward, self._style, self._everywhere = forward, style, placement.everywhere
        self._packer = Packer.for_device(longest, is_cpu=style.for_cpu)
        self._whole = jax.jit(
            partial(_encode_whole, forward, style),
            static_argnums=0,
            donate_argnums=2,
            out_shardings=placement.everywhere,
        )

    def embed(self, batch: Batch, pooling: tuple[str, ...]) -> Tensor:
        return np.stack(self._each_text(batch, pooling))

    def states(self, batch: Batch) -> list[Tensor]:
        return self._each_text(batch, ())

    def first_states(self, batch: Batch) -> Tensor:
        return self.embed(batch, FIRST_TOKEN)

    def store(self, batch: Batch, caches: list[Any]) -> None:
        for _, texts in _rounds(batch):
            entries = texts.entries()
            for block in self._packer.pack(texts.lengths.tolist()):
                self._run(block, _packed(block, texts, entries), caches)

    def compile(self, caches: list[Any], pooling: tuple[str, ...] = ()) -> None:
        """With neither argument, what `states` runs."""
        one = Batch.of_texts([[0]])
        for rows, width in self._packer.shapes:
            block = Block(rows, width, [])
            jax.block_until_ready(self._run(block, _packed(block, one), caches, pooling, depth=1))

    def _each_text(self, batch: Batch, pooling: tuple[str, ...]) -> list[Tensor]:
        """Its vector, or with no `pooling` its tokens' states."""
        found: list[Any] = [None] * batch.rows
        for first, texts in _rounds(batch):
            blocks = list(self._packer.pack(texts.lengths.tolist()))
            # JAX returns at once, so each block is read while the later ones run.
            results = [self._run(block, _packed(block, texts), [], pooling) for block in blocks]
            for block, result in zip(blocks, map(np.asarray, results), strict=True):
                for text, start, length in block.spans:
                    if pooling and not self._style.for_cpu:
                        found[first + text] = result[text]
                    else:
                        states = result[start : start + length]
                        found[first + text] = pool(states, pooling) if pooling else states
        return found

    def _run(
        self,
        block: Block,
        padded: Padded,
        caches: list[Any],
        pooling: tuple[str, ...] = (),
        depth: int | None = None,
    ) -> Any:
        """Each token's vector. An accelerator that is given a `pooling` returns each text's."""
        if self._style.for_cpu:
            ops = LayerOps(self._style, self._everywhere, padded, caches, depth)
            return self._forward(cast(Ops, ops), self.weights, padded)
        shares = np.zeros((len(pooling), block.rows * block.width), np.float32)
        for number, mode in enumerate(pooling):
            for _, start, length in block.spans if mode != "max" else ():
                shares[number, start : start + length] = pooling_weights(mode, length)
        pooled, caches[:] = self._whole(pooling, self.weights, caches, padded, shares)
        return pooled


def _rounds(batch: Batch) -> Iterator[tuple[int, Batch]]:
    for first in range(0, batch.rows, _TEXTS_PER_ROUND):
        yield first, batch.cut(first, first + _TEXTS_PER_ROUND)


def _packed(block: Block, texts: Batch, own_entries: Tensor | None = None) -> Padded:
    tokens, positions, owners, entries = np.zeros((4, block.rows * block.width), np.int32)
    entries[:] = NOWHERE
    starts = np.cumsum(texts.lengths) - texts.lengths
    for text, start, length in block.spans:
        to, of = slice(start, start + length), slice(starts[text], starts[text] + length)
        tokens[to], positions[to], owners[to] = texts.tokens[of], texts.positions[of], text + 1
        if own_entries is not None:
            entries[to] = own_entries[of]
    return Padded(tokens, positions, entries, owners=owners.reshape(block.rows, block.width))


def _encode_whole(
    forward: Forward,
    style: Style,
    pooling: tuple[str, ...],
    weights: Any,
    caches: list[Any],
    batch: Padded,
    shares: Any,
) -> Any:
    ops = TracedOps(style, batch, caches)
    states, texts = forward(ops, weights, batch), batch.owners.ravel() - 1
    if not pooling:
        return None if caches else states, ops.caches
    is_own = jnp.arange(_TEXTS_PER_ROUND)[:, None] == texts
    pooled = [
        jax.ops.segment_max(states, texts, _TEXTS_PER_ROUND)
        if mode == "max"
        else jnp.dot(is_own * share, states, precision=EXACT)
        for mode, share in zip(pooling, shares, strict=True)
    ]
    return jnp.concatenate(pooled, axis=1), ops.caches
