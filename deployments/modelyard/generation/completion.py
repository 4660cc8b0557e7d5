"""Turns one request's tokens into the pieces that its caller sees."""

from collections import abc
from dataclasses import replace
from functools import partial

from modelyard.core.errors import InvalidRequest
from modelyard.core.generation import Conversation, FinishReason, Piece, TokenLogprob, ToolCall
from modelyard.core.moved import formerly
from modelyard.generation.contract import ChatTemplate, Choice, Sequence, Tokenizer
from modelyard.generation.text import Detokenizer, StopFilter
from modelyard.generation.tool_calls import CallParser


class Completion:
    @formerly(occupant="sequence")
    def __init__(
        self,
        sequence: Sequence,
        tokenizer: Tokenizer,
        end_tokens: frozenset[int],
        chat: ChatTemplate | None = None,
    ) -> None:
        """`chat` is the template that wrote its prompt, if one did."""
        self._sequence = sequence
        self._request = request = sequence.request
        self._tokenizer = tokenizer
        self._label = (chat or tokenizer).label
        self._end_tokens = frozenset() if self._request.ignore_eos else end_tokens
        skips = request.skip_special_tokens
        self._detokenizer = Detokenizer(
            tokenizer.decode
            if skips is None
            else partial(tokenizer.decode, skip_special_tokens=skips),
            after=() if chat or sequence.source else sequence.prompt,
        )
        self._calls = None
        if chat and isinstance(request.prompt, Conversation) and request.prompt.functions:
            self._calls = CallParser(chat.call_format, only_first=bool(request.json_schema))
        self._stops = StopFilter(self._request.stop)
        self._prompt_tokens = len(sequence.source or sequence.prompt)
        self._characters = 0
        self._unsent: list[Piece] = []

        # Replay the streamed tokens to restore the stop filter and the offsets.
        self._finished: Piece | None = None
        if self._request.already_generated and self._request.echo:
            self._characters = len(self._prompt_text())
        for token in self._request.already_generated:
            if self._finished is not None:
                raise InvalidRequest("already_generated: goes on past the completion's end")
            if (piece := self._write(Choice(token))).finish_reason:
                self._finished = replace(piece, text="", token_ids=(), logprobs=(), tool_calls=())

    def begin(self, scored: abc.Sequence[Choice]) -> Piece | None:
        """The last piece, if there are no tokens to generate.

        Otherwise an echo waits for the first token, so that `already_generated` alone says what
        a client has.
        """
        if self._request.already_generated:
            return self._finished
        if self._request.echo:
            self._unsent.append(self._echo(scored))
        if self._request.max_tokens:
            return None
        return Piece.join([*self._unsent, Piece("", (), (), "length", self._prompt_tokens)])

    def extend(self, choice: Choice) -> Piece:
        """Record the next token."""
        unsent, self._unsent = self._unsent, []
        piece = self._write(choice)
        return Piece.join([*unsent, piece]) if unsent else piece

    def _prompt_text(self) -> str:
        prompt = self._request.prompt
        assert not isinstance(prompt, Conversation), "A conversation is never echoed."
        return prompt if isinstance(prompt, str) else self._tokenizer.decode(prompt)

    def _echo(self, scored: abc.Sequence[Choice]) -> Piece:
        prompt, text = self._sequence.prompt, self._prompt_text()
        entries = []
        if self._request.logprobs is not None:
            unscored = [Choice(token) for token in prompt[: len(prompt) - len(scored)]]
            detokenizer = Detokenizer(self._tokenizer.decode)
            # A start token or a space that the tokenizer put first is no part of the text.
            decoded = self._tokenizer.decode(prompt)
            self._characters = len(text) - len(decoded) if decoded.endswith(text) else 0
            for choice in (*unscored, *scored):
                # A beam asks the model for more rivals than its request did.
                rivals = choice.top[: self._request.logprobs]
                entries.append(self._entry(replace(choice, top=rivals)))
                self._characters += len(detokenizer.push(choice.token))
        self._characters = len(text)
        return Piece(text, (), tuple(entries))

    def _write(self, choice: Choice) -> Piece:
        generated = self._sequence.generated
        generated.append(choice.token)
        entries = () if self._request.logprobs is None else (self._entry(choice),)
        ended = choice.token in self._end_tokens
        last = ended or len(generated) >= self._request.max_tokens

        decoded = "" if ended else self._detokenizer.push(choice.token)
        if last:
            decoded += self._detokenizer.flush()
        self._characters += len(decoded)
        calls: tuple[ToolCall, ...] = ()
        if self._calls:
            decoded, calls = self._calls.push(decoded, last)
        text = self._stops.push(decoded)
        if last:
            text += self._stops.flush()

        reason: FinishReason | None = None
        if ended and self._calls and self._calls.count:
            reason = "tool_calls"
        elif ended or self._stops.stopped:
            reason = "stop"
        elif last:
            reason = "length"
        fields = text, (choice.token,), entries, reason, self._prompt_tokens
        return Piece(*fields, end_token=ended, tool_calls=calls)

    def _entry(self, choice: Choice) -> TokenLogprob:
        label = self._label
        top: dict[str, float] | None = None
        if choice.logprob is not None:
            top = {}
            # As in OpenAI's API, the token itself is listed even if it is not among the best.
            for token, logprob in (*choice.top, (choice.token, choice.logprob)):
                top.setdefault(label(token), logprob)
        return TokenLogprob(label(choice.token), choice.logprob, max(self._characters, 0), top)
