"""A decoder on an accelerator: a decode step is one program, from token to token.

It has no loop, so XLA can replay it as one CUDA graph. Each slot's last token stays on the device,
so the host prepares a step while the one before it runs.
"""

from collections import abc
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from modelyard.backends.contract import Chosen
from modelyard.backends.xla import sampling
from modelyard.backends.xla.decoder import Shapes, XlaDecoder
from modelyard.backends.xla.device import Placement
from modelyard.backends.xla.operations import Padded, Style, TracedOps
from modelyard.backends.xla.steering import Steering, steer, steering_for
from modelyard.core.contracts import LoadOptions
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import UNREAD, Sequence
from modelyard.generation.pages import PAGE
from modelyard.generation.sampling import COLDEST, is_adjusted
from modelyard.models.operations import Decoder, Forward, Head, logits

# Attention copies the pages that it reads. A step that would read more than this is divided.
_MOST_PAGES_READ = 10_000


class WholeStepDecoder(XlaDecoder):
    row_tokens = PAGE
    chunk_tokens = 512, 2048
    runs_ahead = True

    def __init__(self, model: Decoder, placement: Placement, options: LoadOptions) -> None:
        super().__init__(model, placement, options)
        jit = partial(jax.jit, out_shardings=self._everywhere)
        self.prefill_program = jit(partial(_prefill, model.forward, self._style), donate_argnums=1)
        self.decode_program = jit(partial(_decode, model.forward, self._style), donate_argnums=2)
        self._score_program = jit(partial(_score, self._style))
        self._vocabulary = len(model.head.output.weight)
        # Megabytes that most steps would send unchanged.
        self._no_steering = cache(lambda rows: self._steering([], rows))

    def reset(self) -> None:
        super().reset()
        self._last_tokens = jax.device_put(np.zeros(self.slots, np.int32), self._everywhere)

    def score(self, states: Tensor, tokens: Tensor) -> Chosen:
        return Chosen(len(tokens), tokens, self._score_program(self.model.head, states, tokens))

    def _shapes(self, most_pages: int) -> tuple[Shapes, Shapes]:
        """Sizes grow fourfold, since each program holds every layer and is slow to compile."""

        def shapes(row_tokens: int, counts: tuple[int, ...]) -> Shapes:
            fitting = {
                pages: tuple(rows for rows in counts if rows * pages <= _MOST_PAGES_READ) or (1,)
                for pages in _fourfold(4, most_pages)
            }
            return Shapes(row_tokens, fitting)

        prefills = _fourfold(4, min(self.chunk_tokens[1] // PAGE, most_pages * self.slots))
        return shapes(PAGE, prefills), shapes(1, _fourfold(1, self.slots))

    def _prefill(self, batch: Padded) -> Any:
        states, self._caches[:] = self.prefill_program(self.model.weights, self._caches, batch)
        return states

    def _decode(
        self, batch: Padded, sequences: abc.Sequence[Sequence], is_plain: bool = True
    ) -> Chosen:
        rows, pages = batch.pages.shape
        penalties = steering = None
        if not (is_plain and all(map(_is_plain, sequences))):
            penalties = sampling.penalties_for(sequences, rows, pages * PAGE)
            is_steered = any(one.request.logit_bias or one.allowed is not None for one in sequences)
            steering = self._steering(sequences, rows) if is_steered else self._no_steering(rows)
        tokens, logprobs, self._caches[:], self._last_tokens = self.decode_program(
            *(self.model.weights, self.model.head, self._caches, self._last_tokens, batch),
            *(sampling.sampling_for(sequences, rows), penalties, steering),
        )
        tokens.copy_to_host_async()
        wants_logprobs = any(sequence.request.logprobs is not None for sequence in sequences)
        return Chosen(len(sequences), tokens, logprobs if wants_logprobs else None)

    def _steering(self, sequences: abc.Sequence[Sequence], rows: int) -> Any:
        return jax.device_put(steering_for(sequences, rows, self._vocabulary), self._everywhere)

    def _warm_decode(self, batch: Padded) -> None:
        for is_plain in (True, False):
            self._decode(batch, [], is_plain)


def _is_plain(sequence: Sequence) -> bool:
    """Such requests have a program of their own, with no sort and a single draw."""
    request = sequence.request
    is_filtered = request.temperature >= COLDEST and (request.top_k or request.top_p < 1)
    return not (is_filtered or is_adjusted(sequence) or request.logprobs is not None)


def _fourfold(smallest: int, largest: int) -> tuple[int, ...]:
    return (largest,) if smallest >= largest else (smallest, *_fourfold(4 * smallest, largest))


def _prefill(forward: Forward, style: Style, weights: Any, caches: list[Any], batch: Padded) -> Any:
    ops = TracedOps(style, batch, caches)
    return forward(ops, weights, batch), ops.caches


def _decode(
    forward: Forward,
    style: Style,
    weights: Any,
    head: Head,
    caches: list[Any],
    last_tokens: Any,
    batch: Padded,
    settings: sampling.Sampling,
    penalties: sampling.Penalties | None,
    steering: Steering | None,
) -> Any:
    fed = jnp.where(batch.tokens == UNREAD, last_tokens[batch.slots], batch.tokens)
    states, caches = _prefill(forward, style, weights, caches, batch._replace(tokens=fed))
    found, logprobs = logits(TracedOps(style), head, states), None
    if penalties is None or steering is None:
        tokens = sampling.sample(found, settings, in_turn=False, rounds=1)
    else:
        adjusted = steer(found, steering, penalties)
        tokens = sampling.sample(adjusted, settings, in_turn=False, rounds=sampling.ROUNDS)
        logprobs = sampling.log_probabilities(found, tokens, in_turn=False)
    return tokens, logprobs, caches, last_tokens.at[batch.slots].set(tokens, mode="drop")


def _score(style: Style, head: Head, states: Any, tokens: Any) -> Any:
    return sampling.log_probabilities(logits(TracedOps(style), head, states), tokens, in_turn=False)
