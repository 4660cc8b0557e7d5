"""T5 as the engine's `SlotModel`: a decoder whose admission begins by running the encoder."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from modelyard.core.errors import InvalidRequest, ModelyardError
from modelyard.generation.contract import Choice, Occupant
from modelyard.runtimes.jax_common.attention import Rows, cache_layout
from modelyard.runtimes.jax_common.decoder import Decoder, Run
from modelyard.runtimes.jax_common.device import Placement
from modelyard.runtimes.jax_common.memory import reserve
from modelyard.runtimes.jax_common.programs import Compiler, DecoderPrograms
from modelyard.runtimes.jax_common.rows import doubling_buckets
from modelyard.runtimes.t5 import network
from modelyard.runtimes.t5.config import Config
from modelyard.runtimes.t5.encoder import Encoder
from modelyard.runtimes.t5.positions import decoder_bias
from modelyard.runtimes.t5.weights import Weights


class T5Model(Decoder):
    def __init__(
        self,
        architecture: network.Architecture,
        config: Config,
        weights: Weights,
        placement: Placement,
        slots: int,
    ) -> None:
        self.slots = slots
        self.end_tokens = frozenset([config.eos_token_id])
        self.max_prompt_tokens = config.n_positions
        self._vocabulary, self._width = weights.embedding.shape
        self._weights, self._head = weights, weights.head
        self._everywhere = placement.everywhere
        bias = decoder_bias(weights.decoder_positions, config.relative_attention_max_distance)
        self._bias = jax.device_put(bias, self._everywhere)
        inner = config.num_heads * config.d_kv
        self._layout = cache_layout(
            slots, config.n_positions, config.num_heads, inner, placement.dtype
        )
        self._caches = []
        self._memories: list[Any] = []
        self._memory_slot = list(range(slots))  # beams share the memory of their job's first slot
        self.reset()

        memory = self._memories[0]
        with Compiler(placement) as compiler:
            self._encoder = Encoder(architecture, config, weights, placement, compiler, memory)
            self._programs = DecoderPrograms(
                compiler,
                block=partial(network.decoder_block, architecture),
                block_weights=weights.decoder[0],
                cache=self._caches[0],
                head=partial(network.project, architecture),
                head_weights=weights.head,
                # Up to 16 rows, a step costs little more than reading the weights.
                decode_buckets=(4, *doubling_buckets(min(16, slots), slots)) if slots > 4 else (4,),
                prefill_buckets=(4,) if architecture.on_cpu else (8, 64),
                on_cpu=architecture.on_cpu,
                context=lambda rows: (self._bias, memory, compiler.rows(rows)),
            )

    def reset(self) -> None:
        for buffers in (self._caches, self._memories):
            buffers.clear()
            for _ in self._weights.decoder:
                buffers.append(reserve(self._layout.shape, self._layout.dtype, self._everywhere))

    def check(self, occupant: Occupant) -> None:
        limit, max_tokens = self.max_prompt_tokens, occupant.request.max_tokens
        for what, tokens in [("prompt", occupant.source), ("target", occupant.prompt[1:])]:
            if len(tokens) > limit:
                raise InvalidRequest(
                    f"The {what}'s {len(tokens)} tokens cannot fit the model's context "
                    f"of {limit} tokens"
                )
        if max_tokens > limit:
            raise InvalidRequest(f"max_tokens: expected at most {limit}, got {max_tokens}")
        self._check_tokens(occupant)

    def admit(self, occupants: Sequence[Occupant]) -> list[list[Choice] | ModelyardError]:
        for occupant in occupants:
            self._memory_slot[occupant.slot] = occupant.slot
        self._encoder.encode(occupants, self._memories)
        return super().admit(occupants)

    def fork(self, occupant: Occupant, slot: int) -> None:
        self._memory_slot[slot] = self._memory_slot[occupant.slot]
        super().fork(occupant, slot)

    def _forward(self, block: Any, runs: Sequence[Run], rows: int, row_tokens: int) -> Any:
        ids = np.zeros((rows, row_tokens), np.int32)
        own, sources = np.zeros((2, 3, rows), np.int32)
        for row, (occupant, start, tokens) in enumerate(runs):
            ids[row, : len(tokens)] = tokens
            own[:, row] = occupant.slot, start, len(tokens)
            sources[:, row] = self._memory_slot[occupant.slot], len(occupant.source) - 1, 1
        hidden, own_rows, source_rows = jax.device_put(
            (self._weights.embedding[ids.ravel()], Rows(*own), Rows(*sources)), self._everywhere
        )
        for layer, weights in enumerate(self._weights.decoder):
            context = self._bias, self._memories[layer], source_rows
            hidden, self._caches[layer] = block(
                weights, self._caches[layer], hidden, own_rows, *context
            )
        return hidden
