"""A `LanguageRuntime` made of any slot model and tokenizer."""

import math
import queue
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from modelyard.core.contracts import Sink
from modelyard.core.errors import InvalidRequest, ModelyardError
from modelyard.core.generation import GenerationRequest, Piece, Prompt
from modelyard.generation.completion import Completion
from modelyard.generation.contract import Occupant, SlotModel, Tokenizer
from modelyard.generation.engine import Engine
from modelyard.generation.scheduler import Job


@dataclass(frozen=True, slots=True)
class Pair:
    tokens: tuple[int, ...]
    target_start: int


class EngineRuntime:
    def __init__(self, model: SlotModel, tokenizer: Tokenizer, device: str) -> None:
        self.device = device
        self._model = model
        self._tokenizer = tokenizer
        self._engine = Engine(model)

    def prepare(self, request: GenerationRequest, sink: Sink) -> Job:
        if "" in request.stop:
            raise InvalidRequest("stop: expected text, got an empty string")
        prompt = self._prompt_tokens(request.prompt, "prompt")
        self._model.check(prompt, request.max_tokens)
        scored = request.echo and request.logprobs is not None
        return self._job(Occupant(request, prompt, 1 if scored else None), sink)

    def submit(self, jobs: Sequence[Job]) -> None:
        self._engine.submit(jobs)

    def cancel(self, job: Job) -> None:
        self._engine.cancel(job)

    def prepare_pairs(self, inputs: Sequence[str], targets: Sequence[str]) -> list[Pair]:
        if len(inputs) != len(targets):
            raise InvalidRequest(
                f"targets: expected one for each of the {len(inputs)} inputs, got {len(targets)}"
            )
        pairs = []
        for index, (text, target) in enumerate(zip(inputs, targets, strict=True)):
            context = self._prompt_tokens(text, f"inputs[{index}]")
            tokens = context + self._encode(target, f"targets[{index}]", continuation=True)
            try:
                self._model.check(tokens, 0)
            except InvalidRequest as error:
                raise InvalidRequest(f"inputs[{index}] with targets[{index}]: {error}") from None
            pairs.append(Pair(tokens, len(context)))
        return pairs

    def score(self, pairs: Sequence[Pair]) -> list[float]:
        """A pair is a job that echoes its tokens.

        Only a slot's worth are queued at once, so completions get their turn during a long list.
        """
        answers: queue.SimpleQueue[tuple[int, Piece | ModelyardError]] = queue.SimpleQueue()

        def scoring_job(index: int, pair: Pair) -> Job:
            request = GenerationRequest(pair.tokens, max_tokens=0, echo=True, logprobs=0)
            occupant = Occupant(request, pair.tokens, pair.target_start)
            return self._job(occupant, lambda answer: answers.put((index, answer)))

        jobs = (scoring_job(index, pair) for index, pair in enumerate(pairs))
        scores = [0.0] * len(pairs)
        while window := list(islice(jobs, self._model.slots)):
            self.submit(window)
            for index, answer in [answers.get() for _ in window]:
                if isinstance(answer, ModelyardError):
                    raise answer
                scores[index] = math.fsum(
                    entry.logprob for entry in answer.logprobs if entry.logprob is not None
                )
        return scores

    def load_factor(self) -> tuple[int, int]:
        return self._engine.load_factor()

    def check_health(self) -> None:
        self._engine.check_health()

    def close(self) -> None:
        self._engine.close()

    def _job(self, occupant: Occupant, sink: Sink) -> Job:
        return Job(occupant, Completion(occupant, self._tokenizer, self._model.end_tokens), sink)

    def _prompt_tokens(self, prompt: Prompt, field: str) -> tuple[int, ...]:
        tokens = self._encode(prompt, field) if isinstance(prompt, str) else tuple(prompt)
        if tokens:
            return tokens
        if self._tokenizer.start_token is None:
            raise InvalidRequest(f"{field}: is empty, and this model has no start token")
        return (self._tokenizer.start_token,)

    def _encode(self, text: str, field: str, *, continuation: bool = False) -> tuple[int, ...]:
        limit = self._model.max_prompt_tokens
        # Tokenising megabytes takes seconds, so what cannot fit at best is refused unread.
        if len(text) > limit * self._tokenizer.max_token_characters:
            raise InvalidRequest(
                f"{field}: {len(text)} characters cannot fit the model's context of {limit} tokens"
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidRequest(
                f"{field}: expected Unicode text, got a lone surrogate at character {error.start}"
            ) from None
        return tuple(self._tokenizer.encode(text, continuation=continuation))
