"""Turns one request's tokens into the pieces that its caller sees."""

from collections.abc import Sequence

from modelyard.core.generation import FinishReason, Piece, TokenLogprob
from modelyard.generation.contract import Choice, Occupant, Tokenizer
from modelyard.generation.text import Detokenizer, StopFilter


class Completion:
    def __init__(
        self, occupant: Occupant, tokenizer: Tokenizer, end_tokens: frozenset[int]
    ) -> None:
        self._occupant = occupant
        self._request = occupant.request
        self._tokenizer = tokenizer
        self._end_tokens = frozenset() if self._request.ignore_eos else end_tokens
        self._detokenizer = Detokenizer(tokenizer.decode, after=occupant.prompt)
        self._stops = StopFilter(self._request.stop)
        self._characters = 0

    def begin(self, scored: Sequence[Choice]) -> Piece | None:
        """The echoed prompt, or the whole of a completion that asks for no tokens."""
        request, prompt = self._request, self._occupant.prompt
        reason: FinishReason | None = None if request.max_tokens else "length"
        if not request.echo:
            return Piece("", (), (), reason, len(prompt)) if reason else None
        text = request.prompt if isinstance(request.prompt, str) else self._tokenizer.decode(prompt)
        entries = []
        if request.logprobs is not None:
            unscored = [Choice(token) for token in prompt[: len(prompt) - len(scored)]]
            detokenizer = Detokenizer(self._tokenizer.decode)
            for choice in (*unscored, *scored):
                entries.append(self._entry(choice))
                self._characters += len(detokenizer.push(choice.token))
        self._characters = len(text)
        return Piece(text, (), tuple(entries), reason, len(prompt))

    def extend(self, choice: Choice) -> Piece:
        """Record the next token."""
        generated = self._occupant.generated
        generated.append(choice.token)
        entries = () if self._request.logprobs is None else (self._entry(choice),)
        ended = choice.token in self._end_tokens
        last = ended or len(generated) >= self._request.max_tokens

        decoded = "" if ended else self._detokenizer.push(choice.token)
        if last:
            decoded += self._detokenizer.flush()
        self._characters += len(decoded)
        text = self._stops.push(decoded)
        if last:
            text += self._stops.flush()

        reason: FinishReason | None = None
        if ended or self._stops.stopped:
            reason = "stop"
        elif last:
            reason = "length"
        prompt_tokens = len(self._occupant.prompt)
        return Piece(text, (choice.token,), entries, reason, prompt_tokens, end_token=ended)

    def _entry(self, choice: Choice) -> TokenLogprob:
        label = self._tokenizer.label
        top: dict[str, float] | None = None
        if choice.logprob is not None:
            top = {}
            # As in OpenAI's API, the token itself is listed even if it is not among the best.
            for token, logprob in (*choice.top, (choice.token, choice.logprob)):
                top.setdefault(label(token), logprob)
        return TokenLogprob(label(choice.token), choice.logprob, self._characters, top)
