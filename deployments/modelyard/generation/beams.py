"""Beam search, by the rules of transformers' `generate` with `early_stopping=False`."""

from collections import abc
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from modelyard.core.errors import InvalidRequest
from modelyard.core.generation import MAX_LOGPROBS, GenerationRequest
from modelyard.core.moved import formerly
from modelyard.generation.conflicts import RULED_OUT, first_rival, given_fields
from modelyard.generation.contract import Choice, LanguageModel, Sequence

NOT_WITH_BEAMS = RULED_OUT["num_beams"]


class _Hypothesis(NamedTuple):
    score: float
    choices: tuple[Choice, ...]


def check_beams(request: GenerationRequest, model: LanguageModel) -> None:
    """Raise `InvalidRequest` for a setting that the request's way of decoding would ignore."""
    if request.num_beams == 1:
        if request.length_penalty != 1:
            raise InvalidRequest("length_penalty: applies only when num_beams is 2 or more")
        return
    # A beam's best tokens must be enough to fill every beam, even with the end tokens among them.
    most = min(model.slots, MAX_LOGPROBS - len(model.end_tokens))
    if request.num_beams > most:
        reason = " (each takes a slot: see max_batch_size)" if most == model.slots else ""
        raise InvalidRequest(f"num_beams: expected at most {most}{reason}, got {request.num_beams}")
    if rival := first_rival(given_fields(request), "num_beams"):
        raise InvalidRequest(f"{rival}: cannot be combined with num_beams {request.num_beams}")


class BeamSearch:
    """To the model, each beam is a greedy sequence that asks for its likeliest tokens."""

    @formerly(occupant="sequence")
    def __init__(
        self,
        sequence: Sequence,
        end_tokens: frozenset[int],
        fork: Callable[[Sequence, int], None] | None = None,
    ) -> None:
        """`fork` copies a slot. A paged model needs none, since its beams share their pages."""
        self._request = sequence.request
        self._end_tokens = frozenset() if self._request.ignore_eos else end_tokens
        self._fork = fork
        probe = replace(self._request, temperature=0, logprobs=MAX_LOGPROBS)
        self.beams = [replace(sequence, request=probe, generated=[])]
        self._open = [_Hypothesis(0, ())]
        self._finished: list[_Hypothesis] = []

    def advance(
        self, choices: abc.Sequence[Choice], slots: abc.Sequence[int]
    ) -> abc.Sequence[Choice] | None:
        """Take one choice for each beam. Returns the best sequence once it is known."""
        width, length = self._request.num_beams, len(self._open[0].choices) + 1
        scale = length**self._request.length_penalty
        candidates = [
            (self._open[parent].score + logprob, parent, token, logprob)
            for parent, choice in enumerate(choices)
            for token, logprob in choice.top
        ]
        candidates.sort(key=lambda candidate: -candidate[0])

        survivors: list[_Hypothesis] = []
        parents = []
        for rank, (score, parent, token, logprob) in enumerate(candidates):
            rivals = choices[parent].top[: self._request.logprobs or 0]
            path = (*self._open[parent].choices, Choice(token, logprob, rivals))
            if token not in self._end_tokens and length < self._request.max_tokens:
                survivors.append(_Hypothesis(score, path))
                parents.append(self.beams[parent])
            elif rank < width:
                self._finished.append(_Hypothesis(score / scale, path))
            if len(survivors) == width:
                break
        self._finished = sorted(self._finished, key=lambda found: -found.score)[:width]

        if not survivors or (
            len(self._finished) == width and survivors[0].score / scale <= self._finished[-1].score
        ):
            return self._finished[0].choices
        self._open = survivors
        self._reseat(parents, slots)
        return None

    def _reseat(self, parents: abc.Sequence[Sequence], slots: abc.Sequence[int]) -> None:
        """A beam's first child keeps its slot. The others copy it, over beams that were dropped."""
        inheritable = {parent.slot for parent in parents}
        spare = [slot for slot in slots if slot not in inheritable]
        self.beams = []
        for parent, hypothesis in zip(parents, self._open, strict=True):
            child = replace(parent, generated=[choice.token for choice in hypothesis.choices])
            if parent.slot in inheritable:
                inheritable.remove(parent.slot)
            else:
                child.slot = spare.pop()
                if self._fork:
                    self._fork(parent, child.slot)
            self.beams.append(child)
