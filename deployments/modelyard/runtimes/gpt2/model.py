"""GPT-2 as the engine's `SlotModel`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from modelyard.core.errors import InvalidRequest
from modelyard.generation.contract import Occupant
from modelyard.runtimes.gpt2 import network
from modelyard.runtimes.gpt2.weights import Weights
from modelyard.runtimes.jax_common.attention import Rows, cache_layout
from modelyard.runtimes.jax_common.decoder import Decoder, Run
from modelyard.runtimes.jax_common.device import Placement
from modelyard.runtimes.jax_common.memory import reserve
from modelyard.runtimes.jax_common.programs import Compiler, DecoderPrograms
from modelyard.runtimes.jax_common.rows import doubling_buckets


class Gpt2Model(Decoder):
    def __init__(
        self,
        architecture: network.Architecture,
        weights: Weights,
        placement: Placement,
        slots: int,
        end_tokens: frozenset[int],
    ) -> None:
        self.slots = slots
        self.end_tokens = end_tokens
        self.max_prompt_tokens, self._width = weights.position_embedding.shape
        self._vocabulary = len(weights.token_embedding)
        self._weights, self._head = weights, weights.head
        self._everywhere = placement.everywhere
        self._layout = cache_layout(
            slots, self.max_prompt_tokens, architecture.heads, self._width, placement.dtype
        )
        self._caches = []
        self.reset()

        with Compiler(placement) as compiler:
            self._programs = DecoderPrograms(
                compiler,
                block=partial(network.block, architecture),
                block_weights=weights.blocks[0],
                cache=self._caches[0],
                head=partial(network.head, architecture),
                head_weights=weights.head,
                # On the CPU backend a matmul of one row is slower than one of two.
                decode_buckets=doubling_buckets(2, slots),
                # A CPU is at full speed by 128 tokens; an accelerator wants many more.
                prefill_buckets=(1, 2, 4, 8) if architecture.on_cpu else (2, 8, 32, 64),
                on_cpu=architecture.on_cpu,
            )

    def reset(self) -> None:
        self._caches.clear()
        for _ in self._weights.blocks:
            self._caches.append(reserve(self._layout.shape, self._layout.dtype, self._everywhere))

    def check(self, occupant: Occupant) -> None:
        prompt, max_tokens = occupant.prompt, occupant.request.max_tokens
        context = self.max_prompt_tokens
        if len(prompt) + max_tokens > context:
            asked = f"{len(prompt)} tokens"
            if max_tokens:
                asked += f" plus max_tokens {max_tokens} make {len(prompt) + max_tokens}, which"
            raise InvalidRequest(
                f"The prompt's {asked} cannot fit the model's context of {context} tokens"
            )
        self._check_tokens(occupant)

    def _forward(self, block: Any, runs: Sequence[Run], rows: int, row_tokens: int) -> Any:
        embedded = np.zeros((rows, row_tokens, self._width), np.float32)
        layout = np.zeros((3, rows), np.int32)
        for row, (occupant, start, tokens) in enumerate(runs):
            embedded[row, : len(tokens)] = (
                self._weights.token_embedding[list(tokens)]
                + self._weights.position_embedding[start : start + len(tokens)]
            )
            layout[:, row] = occupant.slot, start, len(tokens)
        hidden, description = jax.device_put(
            (embedded.reshape(-1, self._width), Rows(*layout)), self._everywhere
        )
        for layer, weights in enumerate(self._weights.blocks):
            hidden, self._caches[layer] = block(weights, self._caches[layer], hidden, description)
        return hidden
