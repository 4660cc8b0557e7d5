"""What the engine needs from a model and from its tokenizer."""

from collections import abc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

from modelyard.core.errors import ModelyardError
from modelyard.core.generation import Conversation, GenerationRequest
from modelyard.core.moved import formerly
from modelyard.core.tensors import Tensor
from modelyard.generation.tool_calls import CallFormat

UNREAD = -1
"""Stands for the token that the device last chose for a sequence's slot."""


@dataclass(eq=False, slots=True)
class Sequence:
    """All that a model is told about a request. The engine writes it; the model only reads."""

    request: GenerationRequest
    prompt: tuple[int, ...]
    scored_from: int | None = None
    """The first prompt position, 1 or more, whose log-probability is wanted."""
    generated: list[int] = field(default_factory=list)
    slot: int = -1
    source: tuple[int, ...] = ()
    """What an encoder reads, if the model has one. `prompt` is then the decoder's alone."""
    pages: tuple[int, ...] = ()
    source_pages: tuple[int, ...] = ()
    computed: int = 0
    """How many positions are in the cache, or will be once the steps launched so far have run."""
    unread: int = 0
    """How many tokens follow `generated` that are still on the device."""
    allowed: Tensor | None = None
    """Under a grammar: a bit for each token that may come next, in bytes, lowest bit first."""

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.generated) + self.unread

    def tokens(self, start: int, stop: int) -> list[int]:
        first, last = (max(at - len(self.prompt), 0) for at in (start, stop))
        known = [*self.prompt[start:stop], *self.generated[first:last]]
        return known + [UNREAD] * (stop - start - len(known))


Occupant = Sequence
"""Its released name."""


@dataclass(frozen=True, slots=True)
class Choice:
    """A token; and, if the request has `logprobs`, how likely it and its best rivals were."""

    token: int
    logprob: float | None = None
    top: tuple[tuple[int, float], ...] = ()


class Chunk(NamedTuple):
    """Positions of one sequence to prefill. There are none once it is decoding."""

    sequence: Sequence
    start: int
    stop: int
    samples: bool
    """Whether its last token, at `stop`, is then fed too, and the next one chosen."""


class Step(NamedTuple):
    """In this order."""

    copies: list[tuple[int, int]]
    """From which page to which."""
    sources: list[Sequence]
    """Those whose source is to be encoded."""
    chunks: list[Chunk]
    """One may read a page that an earlier one prefills."""


class Outcome(NamedTuple):
    scored: abc.Sequence[Choice]
    """The prompt's tokens, from `scored_from` on, that the chunk's positions predict."""
    choice: Choice | None


class LanguageModel(Protocol):
    """Only the engine's thread runs it."""

    @property
    def slots(self) -> int:
        """The most sequences in a step."""

    @property
    def max_prompt_tokens(self) -> int: ...

    @property
    def end_tokens(self) -> frozenset[int]: ...

    @formerly(occupant="sequence")
    def check(self, sequence: Sequence) -> None:
        """Raise `InvalidRequest` unless the model can do this. Any thread may call it."""

    def reset(self) -> None:
        """Be usable again after a step has raised. Everything that was cached may go."""


@runtime_checkable
class PagedModel(LanguageModel, Protocol):
    pages: int
    idle_pages: int
    """How many may be kept for their prefixes when no sequence holds them."""
    chunk_tokens: tuple[int, int]
    """The fewest and the most prompt tokens that are worth prefilling in one step."""
    runs_ahead: bool
    """Whether it takes `UNREAD` tokens, so that a step can start before the last is read."""

    def launch(self, step: Step) -> Callable[[], abc.Sequence[Outcome | ModelyardError]]:
        """Start a step. The result waits for it, and gives an outcome for each chunk."""


class SlotModel(LanguageModel, Protocol):
    """A simpler kind, which has a whole context for each slot and takes prompts whole."""

    @formerly(occupants="sequences")
    def admit(
        self, sequences: abc.Sequence[Sequence]
    ) -> abc.Sequence[abc.Sequence[Choice] | ModelyardError]:
        """Fill each slot from the prompt and what is generated so far, whatever it held before.

        Returns each sequence's prompt tokens from `scored_from` on, or what went wrong with it.
        """

    @formerly(occupants="sequences")
    def step(self, sequences: abc.Sequence[Sequence]) -> abc.Sequence[Choice | ModelyardError]:
        """Choose each sequence's next token."""

    @formerly(occupant="sequence")
    def fork(self, sequence: Sequence, slot: int) -> None:
        """Copy the slot of a sequence that has just stepped to another of its job's slots."""


class Tokenizer(Protocol):
    """Any thread may call it."""

    @property
    def start_token(self) -> int | None:
        """Stands for an empty prompt."""

    @property
    def max_token_characters(self) -> int: ...

    def encode(self, text: str, *, continuation: bool = False) -> abc.Sequence[int]:
        """A `continuation` is a target to be scored, so no start token or space goes before it."""

    def decode(self, tokens: abc.Sequence[int], *, skip_special_tokens: bool = ...) -> str:
        """Bytes that are not yet a whole character come out as U+FFFD."""

    def label(self, token: int) -> str:
        """The token's name in a list of log-probabilities."""


class ChatTemplate(Protocol):
    """Any thread may call it."""

    @property
    def call_format(self) -> CallFormat: ...

    @property
    def end_tokens(self) -> frozenset[int]:
        """Those that end a turn, besides the model's own."""

    def encode(self, conversation: Conversation, check: Callable[[str], None]) -> abc.Sequence[int]:
        """Up to the start of the assistant's turn. `check` sees the text before it is tokenised."""

    def label(self, token: int) -> str:
        """As `Tokenizer.label`, but always what the token adds to the text."""
