"""A `LanguageRuntime` made of any language model and tokenizer."""

import math
import queue
from collections import abc
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from modelyard.core.contracts import Sink, core_groups_of
from modelyard.core.errors import InvalidRequest, ModelyardError
from modelyard.core.generation import Conversation, GenerationRequest, Piece, Prompt
from modelyard.generation.beams import BeamSearch, check_beams
from modelyard.generation.completion import Completion
from modelyard.generation.conflicts import given_fields
from modelyard.generation.contract import ChatTemplate, PagedModel, Sequence, SlotModel, Tokenizer
from modelyard.generation.defaults import usable_defaults
from modelyard.generation.engine import Engine
from modelyard.generation.fit import require_room_for_text
from modelyard.generation.grammar import Grammars, needs_grammar
from modelyard.generation.scheduler import Job

# A template's variables are JSON, in which a character can take six.
_JSON_CHARACTERS = 6


@dataclass(frozen=True, slots=True)
class Pair:
    tokens: tuple[int, ...]
    target_start: int
    source: tuple[int, ...] = ()

    def sequence(self) -> Sequence:
        """A pair is scored by echoing its tokens."""
        request = GenerationRequest(
            self.tokens, max_tokens=0, echo=True, logprobs=0, cache_scope=None
        )
        return Sequence(request, self.tokens, self.target_start, source=self.source)

    occupant = sequence  # its released name


class EngineRuntime:
    def __init__(
        self,
        model: PagedModel | SlotModel,
        tokenizer: Tokenizer,
        device: str,
        decoder_start: int | None = None,
        *,
        chat: ChatTemplate | None = None,
        grammars: Grammars | None = None,
        defaults: abc.Mapping[str, Any] | None = None,
    ) -> None:
        """With a `decoder_start` token, prompts go to the model's encoder.

        `defaults` are for the fields that a request has left unset.
        """
        self.chat, self._grammars, self._defaults = chat, grammars, defaults or {}
        self.device = device
        self._model = model
        self._tokenizer = tokenizer
        self._decoder_start = decoder_start
        self._engine = Engine(model)
        self._core_groups: list[EngineRuntime] = []
        self._last_prompt: tuple[Prompt | None, tuple[int, ...]] = None, ()

    @property
    def context(self) -> int:
        return self._model.max_prompt_tokens

    def prepare(self, request: GenerationRequest, sink: Sink) -> Job:
        if self._defaults:
            given = given_fields(request, request.unset)
            request = replace(request, **usable_defaults(self._defaults, given))
        if "" in request.stop:
            raise InvalidRequest("stop: expected text, got an empty string")
        if request.echo and self._decoder_start is not None:
            raise InvalidRequest("echo: this model answers its prompt, and does not continue it")
        check_beams(request, self._model)
        source, prompt = self._route(self._shared_tokens(request.prompt))
        chat = self.chat if isinstance(request.prompt, Conversation) else None
        end_tokens = self._model.end_tokens.union(chat.end_tokens if chat else ())
        request = self._settled(request, 0 if source else len(prompt))

        scored = request.echo and request.logprobs is not None and not request.already_generated
        sequence = Sequence(request, prompt, 1 if scored else None, source=source)
        self._model.check(sequence)
        job = Job(sequence, Completion(sequence, self._tokenizer, end_tokens, chat), sink)
        if needs_grammar(request):
            if self._grammars is None:
                raise InvalidRequest(
                    "This model cannot be held to a schema. That takes a gpt2 or llama model with "
                    "an end token, whose tokenizer can spell any byte."
                )
            job.masks = self._grammars.start(sequence, end_tokens)
        if request.num_beams > 1:
            job.search = BeamSearch(sequence, end_tokens, getattr(self._model, "fork", None))
        return job

    def submit(self, jobs: abc.Sequence[Job]) -> None:
        self._engine.submit(jobs)

    def cancel(self, job: Job) -> None:
        self._engine.cancel(job)

    def prepare_pairs(self, inputs: abc.Sequence[str], targets: abc.Sequence[str]) -> list[Pair]:
        if len(inputs) != len(targets):
            raise InvalidRequest(
                f"targets: expected one for each of the {len(inputs)} inputs, got {len(targets)}"
            )
        pairs = []
        for index, (text, target) in enumerate(zip(inputs, targets, strict=True)):
            source, context = self._route(self._prompt_tokens(text, f"inputs[{index}]"))
            tokens = context + self._encode(target, f"targets[{index}]", continuation=True)
            pair = Pair(tokens, len(context), source)
            try:
                self._model.check(pair.sequence())
            except InvalidRequest as error:
                raise InvalidRequest(f"inputs[{index}] with targets[{index}]: {error}") from None
            pairs.append(pair)
        return pairs

    def score(self, pairs: abc.Sequence[Pair]) -> list[float]:
        """Only a slot's worth are queued at once, so completions get their turn in a long list."""
        answers: queue.SimpleQueue[tuple[int, Piece | ModelyardError]] = queue.SimpleQueue()

        def scoring_job(index: int, pair: Pair) -> Job:
            sequence = pair.sequence()
            completion = Completion(sequence, self._tokenizer, self._model.end_tokens)
            return Job(sequence, completion, lambda answer: answers.put((index, answer)))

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

    def core_groups(self) -> abc.Sequence["EngineRuntime"]:
        self._core_groups = self._core_groups or [
            EngineRuntime(
                *(model, self._tokenizer, self.device, self._decoder_start),
                chat=self.chat,
                grammars=self._grammars,
                defaults=self._defaults,
            )
            for model in core_groups_of(self._model)
        ]
        return self._core_groups

    lanes = core_groups  # its released name

    def load_factor(self) -> tuple[int, int]:
        return self._engine.load_factor()

    def check_health(self) -> None:
        self._engine.check_health()

    def close(self) -> None:
        for group in self._core_groups:
            group.close()
        self._engine.close()

    def _settled(self, request: GenerationRequest, prompt_tokens: int) -> GenerationRequest:
        """With a value for each field that depends on the model or on the prompt."""
        if request.max_length is not None:
            room = min(request.max_length, self._model.max_prompt_tokens) - prompt_tokens
            request = replace(request, max_tokens=max(room, 1))
        if needs_grammar(request):  # It lets through only those that the answer needs.
            return replace(request, skip_special_tokens=False)
        if isinstance(request.prompt, Conversation) and request.skip_special_tokens is None:
            return replace(request, skip_special_tokens=True)
        return request

    def _route(self, tokens: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """What the encoder reads, and what the decoder begins with."""
        return ((), tokens) if self._decoder_start is None else (tokens, (self._decoder_start,))

    def _shared_tokens(self, prompt: Prompt) -> tuple[int, ...]:
        """A prompt's `n` choices come in turn with one object, and it is tokenised once.

        An equal prompt does not count, or its speed would tell one caller what another sent.
        """
        last, tokens = self._last_prompt
        if prompt is not last:
            tokens = self._prompt_tokens(prompt, "prompt")
        if isinstance(prompt, str | Conversation):
            self._last_prompt = prompt, tokens
        return tokens

    def _prompt_tokens(self, prompt: Prompt, field: str) -> tuple[int, ...]:
        if isinstance(prompt, Conversation):
            return self._encode_conversation(prompt)
        tokens = self._encode(prompt, field) if isinstance(prompt, str) else tuple(prompt)
        if tokens:
            return tokens
        if self._tokenizer.start_token is None:
            raise InvalidRequest(f"{field}: is empty, and this model has no start token")
        return (self._tokenizer.start_token,)

    def _encode(self, text: str, field: str, *, continuation: bool = False) -> tuple[int, ...]:
        self._check_text(field, text)
        return tuple(self._tokenizer.encode(text, continuation=continuation))

    def _encode_conversation(self, talk: Conversation) -> tuple[int, ...]:
        if self.chat is None:
            raise InvalidRequest(
                "This model has no chat template. Send it a prompt, at /v1/completions, or choose "
                "a checkpoint that was tuned for chat."
            )
        self._check_text("messages", talk.variables, _JSON_CHARACTERS)
        return tuple(self.chat.encode(talk, partial(self._check_text, "messages")))

    def _check_text(self, field: str, text: str, slack: int = 1) -> None:
        per_token = slack * self._tokenizer.max_token_characters
        require_room_for_text(field, text, self._model.max_prompt_tokens, per_token)
