"""What a language model is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal, NamedTuple, Self


@dataclass(frozen=True, slots=True)
class Conversation:
    """A prompt that the model's chat template writes. As JSON, it pickles at once."""

    variables: str
    """The template's: `messages`, and perhaps `tools` and others."""
    functions: tuple[tuple[str, str], ...] = ()
    """Those that the answer may call: a name, and the JSON schema of its arguments."""
    must_call: bool = False
    parallel_calls: bool = True

    def __len__(self) -> int:
        return len(self.variables)


FinishReason = Literal["stop", "length", "tool_calls"]
Prompt = str | tuple[int, ...] | Conversation


@dataclass(frozen=True, slots=True)
class GenerationRequest:
    """One completion of one prompt. Ranges are checked already; what fits the model is not."""

    prompt: Prompt
    seed: int = 0
    """From 0 to 2**63 - 1. Token i's randomness depends on the seed and on i alone."""
    max_tokens: int = 16
    """May be 0, to echo a prompt with its log-probabilities."""
    temperature: float = 1.0
    """0 is greedy."""
    top_p: float = 1.0
    top_k: int = 0
    """0 is no limit."""
    stop: tuple[str, ...] = ()
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    """Both as OpenAI defines them, over the generated tokens."""
    repetition_penalty: float = 1.0
    """As transformers defines it, over the prompt and the generated tokens."""
    logprobs: int | None = None
    """How many alternatives, up to MAX_LOGPROBS, to report beside each token."""
    echo: bool = False
    ignore_eos: bool = False
    num_beams: int = 1
    length_penalty: float = 1.0
    """As transformers defines it, for beam search."""
    already_generated: tuple[int, ...] = ()
    """Tokens that another replica streamed before it died. The pieces go on after them."""
    cache_scope: str | None = ""
    """Only requests of one scope share cached prefixes. None shares with no request."""
    logit_bias: tuple[tuple[int, float], ...] = ()
    """Up to MAX_LOGIT_BIASES different tokens, and what is added to each one's logit."""
    skip_special_tokens: bool | None = None
    """None skips them in a chat's and an encoder-decoder's answer, and keeps them otherwise."""
    json_schema: str | None = None
    """As JSON. Only tokens that can lead to a valid answer are chosen."""
    max_length: int | None = None
    """In place of `max_tokens`: until it and the prompt have this many, or fill the context."""
    unset: frozenset[str] = field(default=frozenset(), compare=False)
    """The fields that its caller left out, which a checkpoint's own defaults may fill."""


MAX_LOGPROBS = 20
MAX_LOGIT_BIASES = 1024
SEED_RANGE = 2**63
# Far apart, so that choice 1 of one seed is not choice 0 of the next.
_SEED_STRIDE = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Choices(Sequence[GenerationRequest]):
    """`n` requests for each prompt, made when asked for: 100,000 take seconds to make and send."""

    prompts: Sequence[Prompt]
    n: int
    settings: GenerationRequest
    """Each choice's seed follows from this one's, so that another replica would answer alike."""
    prompts_share_seeds: bool

    def __len__(self) -> int:
        return len(self.prompts) * self.n

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[one] for one in position]
        prompt, choice = divmod(position, self.n)
        strides = choice if self.prompts_share_seeds else position
        seed = (self.settings.seed + strides * _SEED_STRIDE) % SEED_RANGE
        return replace(self.settings, prompt=self.prompts[prompt], seed=seed)


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """A token's log-probability under the model, before temperature and penalties."""

    token: str
    logprob: float | None
    """None for the first token of an echoed prompt, which nothing predicts."""
    text_offset: int
    """Where the token starts in the completion's text, in characters."""
    top: dict[str, float] | None = None


class ToolCall(NamedTuple):
    """A call, or the next part of its arguments. Only its first part has the id and the name."""

    number: int
    id: str
    name: str
    arguments: str


def join_calls(parts: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    calls = (list(group) for _, group in groupby(parts, lambda part: part.number))
    return tuple(
        call[0]._replace(arguments="".join(part.arguments for part in call)) for call in calls
    )


@dataclass(frozen=True, slots=True)
class Piece:
    """The next part of a completion; a whole completion is its pieces joined."""

    text: str
    token_ids: tuple[int, ...] = ()
    """Generated since the last piece, even if their text is still held back."""
    logprobs: tuple[TokenLogprob, ...] = ()
    finish_reason: FinishReason | None = None
    """Set on the last piece, and on no other."""
    prompt_tokens: int = 0
    index: int = field(default=0, kw_only=True)
    """Which completion this belongs to, when one call asks for several."""
    end_token: bool = field(default=False, kw_only=True)
    """It stopped at the model's end token, not at a stop string."""
    admitted_at: float = field(default=0.0, kw_only=True, compare=False, repr=False)
    """When the completion got its slot, on the engine's `time.monotonic`. Not kept by `join`."""
    cached_tokens: int = field(default=0, kw_only=True, compare=False)
    """How many of `prompt_tokens` were found in the cache."""
    tool_calls: tuple[ToolCall, ...] = field(default=(), kw_only=True)

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        last = pieces[-1]
        return cls(
            "".join(piece.text for piece in pieces),
            tuple(token for piece in pieces for token in piece.token_ids),
            tuple(entry for piece in pieces for entry in piece.logprobs),
            last.finish_reason,
            last.prompt_tokens,
            index=last.index,
            end_token=last.end_token,
            cached_tokens=last.cached_tokens,
            tool_calls=join_calls([call for piece in pieces for call in piece.tool_calls]),
        )
