"""What GPT-2 and T5 share as the engine's `SlotModel`: lays occupants out as rows, and samples.

Admission caches all of a prompt but its last token. The next step feeds that one in beside the
running streams, so only steps sample.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from modelyard.core.errors import InferenceFailed, InvalidRequest, ModelyardError
from modelyard.generation.contract import Choice, Occupant
from modelyard.runtimes.jax_common import sampling
from modelyard.runtimes.jax_common.programs import TILE, DecoderPrograms
from modelyard.runtimes.jax_common.rows import bucket_for

_NOT_FINITE = "The model's output is not finite. Its weights may be damaged."


class Run(NamedTuple):
    """Consecutive tokens of one occupant: what one row holds."""

    occupant: Occupant
    start: int
    tokens: Sequence[int]


class Decoder(ABC):
    """A subclass sets the attributes, and runs its layers."""

    _programs: DecoderPrograms
    _caches: list[Any]
    _head: Any
    _vocabulary: int
    _width: int

    @abstractmethod
    def _forward(self, block: Any, runs: Sequence[Run], rows: int, row_tokens: int) -> Any:
        """Pass the runs through `block` for each layer. Returns [rows * row_tokens, width]."""

    def admit(self, occupants: Sequence[Occupant]) -> list[list[Choice] | ModelyardError]:
        runs = []
        for occupant in occupants:
            tokens = [*occupant.prompt, *occupant.generated][:-1]
            runs += [
                Run(occupant, at, tokens[at : at + TILE]) for at in range(0, len(tokens), TILE)
            ]

        buckets = self._programs.prefill_buckets
        predictions = []
        while runs:
            rows = bucket_for(min(len(runs), buckets[-1]), buckets)
            batch, runs = runs[:rows], runs[rows:]
            hidden = self._forward(self._programs.prefill[rows], batch, rows, TILE)
            # Waiting here makes a failure this admission's, and not the next step's.
            states = np.asarray(hidden).reshape(rows, TILE, -1)
            for (occupant, start, _), row in zip(batch, states, strict=False):
                if occupant.scored_from is not None:
                    # The state at one position predicts the token at the next.
                    end = min(start + 1 + TILE, len(occupant.prompt))
                    for at in range(max(start + 1, occupant.scored_from), end):
                        predictions.append((occupant, occupant.prompt[at], row[at - start - 1]))

        scored = self._score(predictions)
        return [_finite(scored.get(occupant, [])) for occupant in occupants]

    def step(self, occupants: Sequence[Occupant]) -> list[Choice | ModelyardError]:
        programs = self._programs
        rows = bucket_for(len(occupants), programs.decode_buckets)
        runs = [
            Run(o, len(o.prompt) + len(o.generated) - 1, (o.generated or o.prompt)[-1:])
            for o in occupants
        ]
        hidden = self._forward(programs.decode[rows], runs, rows, 1)
        logits = adjusted = programs.head[rows](self._head, hidden)
        if any(sampling.is_penalised(occupant.request) for occupant in occupants):
            penalties = sampling.penalties_for(occupants, rows, programs.positions)
            adjusted = programs.penalise[rows](logits, penalties)
        tokens = np.asarray(programs.sample[rows](adjusted, sampling.sampling_for(occupants, rows)))

        if any(occupant.request.logprobs is not None for occupant in occupants):
            choices = self._with_logprobs(occupants, logits, tokens)
        else:
            choices = [Choice(token) for token in tokens[: len(occupants)].tolist()]
        return [
            InferenceFailed(_NOT_FINITE) if choice.token == sampling.NO_TOKEN else choice
            for choice in choices
        ]

    def fork(self, occupant: Occupant, slot: int) -> None:
        numbers = np.array([occupant.slot, slot, len(occupant.prompt) + len(occupant.generated)])
        for layer, cache in enumerate(self._caches):
            self._caches[layer] = self._programs.copy_slot(cache, *numbers.astype(np.int32))

    def _check_tokens(self, occupant: Occupant) -> None:
        for field, tokens in [
            ("prompt", occupant.source or occupant.prompt),
            ("already_generated", occupant.request.already_generated),
        ]:
            for position, token in enumerate(tokens):
                if not 0 <= token < self._vocabulary:
                    raise InvalidRequest(
                        f"{field}: expected token ids from 0 to {self._vocabulary - 1}, "
                        f"got {token} at position {position}"
                    )

    def _score(
        self, predictions: Sequence[tuple[Occupant, int, Any]]
    ) -> dict[Occupant, list[Choice]]:
        """How likely each token was, given the hidden state before it."""
        scored: dict[Occupant, list[Choice]] = {}
        for at in range(0, len(predictions), TILE):
            owners, targets, states = zip(*predictions[at : at + TILE], strict=True)
            hidden, tokens = np.zeros((TILE, self._width), np.float32), np.zeros(TILE, np.int32)
            hidden[: len(owners)], tokens[: len(owners)] = states, targets
            logits = self._programs.head[TILE](self._head, hidden)
            choices = self._with_logprobs(owners, logits, tokens)
            for owner, choice in zip(owners, choices, strict=True):
                scored.setdefault(owner, []).append(choice)
        return scored

    def _with_logprobs(self, owners: Sequence[Occupant], logits: Any, tokens: Any) -> list[Choice]:
        outputs = self._programs.log_probabilities[len(tokens)](logits, tokens)
        chosen, top_tokens, top_logprobs = (np.asarray(output).tolist() for output in outputs)
        choices = []
        for row, owner in enumerate(owners):
            top = tuple(zip(top_tokens[row], top_logprobs[row], strict=True))
            choices.append(
                Choice(int(tokens[row]), chosen[row], top[: owner.request.logprobs or 0])
            )
        return choices


def _finite(choices: list[Choice]) -> list[Choice] | ModelyardError:
    if all(math.isfinite(choice.logprob or 0) for choice in choices):
        return choices
    return InferenceFailed(_NOT_FINITE)
