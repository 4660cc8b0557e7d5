"""Any decoder on any backend, as the engine's `PagedModel`."""

import math
from collections import abc, defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from modelyard.backends.contract import SCORED_AT_ONCE, Batch, Chosen, DecoderBackend
from modelyard.backends.xla.sampling import NO_TOKEN
from modelyard.core.errors import InferenceFailed, InvalidRequest, ModelyardError
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Choice, Chunk, Outcome, Sequence, Step
from modelyard.generation.fit import require_context, require_vocabulary
from modelyard.generation.pages import PAGE, pages_for

_Run = tuple[Sequence, int, int]


class PagedDecoder:
    def __init__(
        self, backend: DecoderBackend, vocabulary: int, end_tokens: frozenset[int]
    ) -> None:
        self.backend, self.slots, self.end_tokens = backend, backend.slots, end_tokens
        self.pages, self.idle_pages, self.max_prompt_tokens = backend.cache_size
        self.chunk_tokens, self.runs_ahead = backend.chunk_tokens, backend.runs_ahead
        self._vocabulary = vocabulary

    def check(self, sequence: Sequence) -> None:
        require_context(sequence, self.max_prompt_tokens)
        require_vocabulary(sequence, self._vocabulary)
        request = sequence.request
        own = pages_for(len(sequence.prompt) + request.max_tokens)
        if (needed := request.num_beams * (own + pages_for(len(sequence.source)))) > self.pages:
            raise InvalidRequest(
                f"num_beams: {request.num_beams} beams could need {needed * PAGE:,} tokens of "
                f"cache, which has {self.pages * PAGE:,}. Ask for less, or raise cache_bytes."
            )

    def launch(self, step: Step) -> Callable[[], list[Outcome | ModelyardError]]:
        backend, width = self.backend, self.backend.row_tokens
        for origin, destination in step.copies:
            backend.copy_page(origin, destination)
        if step.sources:
            pages = [one.source_pages for one in step.sources]
            backend.encode(Batch.of_texts([one.source for one in step.sources], pages=pages))

        prefills, replays = list[_Run](), list[_Run]()
        for sequence, start, stop, _ in step.chunks:
            # A resumed sequence's tokens are decoded again, since a prefill rounds otherwise.
            end = min(stop, max(start, len(sequence.prompt) - 1))
            prefills += [(sequence, at, min(at + width, end)) for at in range(start, end, width)]
            replays += [(sequence, at, at + 1) for at in range(end, stop)]
        decodes = [(one.sequence, one.stop, one.stop + 1) for one in step.chunks if one.samples]
        # Shortest first, so that a backend that divides the step keeps like with like.
        decodes.sort(key=lambda run: max(run[2], len(run[0].source)))
        sampled = [sequence for sequence, _, _ in decodes]
        states, chosen = None, list[Chosen]()
        is_scored = any(sequence.scored_from is not None for sequence, _, _ in prefills)
        if runs := prefills + replays + decodes:
            states, chosen = backend.step(Batch.of_runs(runs), len(prefills), sampled, is_scored)
        scored = self._score(prefills, states) if is_scored and states is not None else {}
        return partial(_outcomes, step.chunks, scored, sampled, chosen)

    def reset(self) -> None:
        self.backend.reset()

    def core_groups(self) -> list["PagedDecoder"]:
        settings = self._vocabulary, self.end_tokens
        return [PagedDecoder(backend, *settings) for backend in self.backend.core_groups()]

    def _score(self, runs: list[_Run], states: Tensor) -> dict[Sequence, list[Choice]]:
        """The state at one position predicts the token at the next."""
        fed = ((sequence, at) for sequence, start, stop in runs for at in range(start, stop))
        predictions = [
            (sequence, sequence.prompt[position + 1], row)
            for row, (sequence, position) in enumerate(fed)
            if (sequence.scored_from or math.inf) <= position + 1 < len(sequence.prompt)
        ]
        scored = defaultdict(list)
        for at in range(0, len(predictions), SCORED_AT_ONCE):
            owners, targets, rows = zip(*predictions[at : at + SCORED_AT_ONCE], strict=True)
            chosen = self.backend.score(
                states[np.resize(rows, SCORED_AT_ONCE)],
                np.resize(np.array(targets, np.int32), SCORED_AT_ONCE),
            )
            for owner, choice in zip(owners, _choices(owners, chosen), strict=True):
                scored[owner].append(choice)
        return scored


def _outcomes(
    chunks: list[Chunk],
    scored: dict[Sequence, list[Choice]],
    sampled: list[Sequence],
    chosen: list[Chosen],
) -> list[Outcome | ModelyardError]:
    choices: list[Choice] = []
    for part in chosen:
        choices += _choices(sampled[len(choices) : len(choices) + part.rows], part)
    outcomes: list[Outcome | ModelyardError] = []
    choice_of = dict(zip(sampled, choices, strict=True))
    for chunk in chunks:
        scores, choice = scored.get(chunk.sequence, ()), choice_of.get(chunk.sequence)
        has_no_token = choice and choice.token == NO_TOKEN
        if has_no_token or not all(math.isfinite(one.logprob or 0) for one in scores):
            error = "The model's output is not finite. Its weights may be damaged."
            outcomes.append(InferenceFailed(error))
        else:
            outcomes.append(Outcome(scores, choice))
    return outcomes


def _choices(owners: abc.Sequence[Sequence], chosen: Chosen) -> list[Choice]:
    tokens = np.asarray(chosen.tokens)[: len(owners)].tolist()
    if chosen.logprobs is None:
        return list(map(Choice, tokens))
    own, top_tokens, top_logprobs = (np.asarray(part).tolist() for part in chosen.logprobs)
    choices = []
    for row, owner in enumerate(owners):
        top = tuple(zip(top_tokens[row], top_logprobs[row], strict=True))
        choices.append(Choice(tokens[row], own[row], top[: owner.request.logprobs or 0]))
    return choices
