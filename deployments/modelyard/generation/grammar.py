"""Which tokens may come next under a JSON schema or in a tool call. llguidance works that out."""

import re
import threading
import time
from collections import abc
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from modelyard.core.errors import InferenceFailed, InvalidRequest
from modelyard.core.generation import Conversation, GenerationRequest
from modelyard.generation.conflicts import first_rival, given_fields
from modelyard.generation.contract import Sequence
from modelyard.generation.grammar_rules import Demand, Rules, unenforceable
from modelyard.generation.grammar_trial import require_compilable
from modelyard.generation.tool_calls import CallFormat

# A step goes ahead without a mask that takes longer than this.
_WAIT_SECONDS = 0.003
_KEPT_GRAMMARS = 32


class Vocabulary(NamedTuple):
    spellings: list[bytes]
    special: list[int]
    """These are no text. Of them, a grammar lets only an end token through."""
    encode: Callable[[str], list[int]]


def needs_grammar(request: GenerationRequest) -> bool:
    may_call = isinstance(request.prompt, Conversation) and request.prompt.functions
    return bool(request.json_schema or may_call)


class TokenMasks:
    """Keeps a sequence's `allowed` current, on other threads than the engine's."""

    def __init__(
        self,
        matcher: Any,
        tokenizer: Any,
        rules: Rules,
        sequence: Sequence,
        threads: ThreadPoolExecutor,
    ) -> None:
        self._matcher, self._tokenizer, self._rules = matcher, tokenizer, rules
        self._sequence, self._threads = sequence, threads
        self._end_tokens = frozenset(tokenizer.eos_tokens)
        self._written = bytearray()
        self._fault: str | None = None
        """Of the answer, were it to end here."""
        self.pending: Future[None] | None = None
        self.is_slow = False
        self._compute(sequence.request.already_generated)
        self._raise_any_error()

    @property
    def is_ready(self) -> bool:
        return self.pending is None or self.pending.done()

    def advance(self, token: int) -> None:
        """Raises if `token`'s mask could not be computed, or if it ends an invalid answer."""
        self._raise_any_error()
        if token not in self._end_tokens:
            self.pending = self._threads.submit(self._compute, [token])
        elif self._fault:
            raise InferenceFailed(f"The answer does not fit its schema: {self._fault}.")

    def _compute(self, tokens: abc.Sequence[int]) -> None:
        started, matcher = time.thread_time(), self._matcher
        tokens = [token for token in tokens if token not in self._end_tokens]
        matcher.consume_tokens(tokens)
        self._sequence.allowed = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        self._written += self._tokenizer.decode_bytes(tokens)
        if matcher.is_accepting():
            self._fault = self._rules.why_invalid(self._written.decode(errors="replace"))
        self.is_slow = time.thread_time() - started > _WAIT_SECONDS

    def _raise_any_error(self) -> None:
        if self.pending:
            self.pending.result()
        if self._matcher.is_error():
            raise InvalidRequest(f"The schema cannot be enforced: {_cause(self._matcher)}")


def wait_for_masks(of_each_job: abc.Sequence[TokenMasks | None]) -> None:
    """Briefly, so that jobs share a step. A slow grammar is waited for only if all else waits."""
    late = {one.pending: one for one in of_each_job if one and one.pending and not one.is_ready}
    if quick := [pending for pending, masks in late.items() if not masks.is_slow]:
        wait(quick, _WAIT_SECONDS)
    elif late and len(late) == len(of_each_job):
        wait(late, _WAIT_SECONDS, FIRST_COMPLETED)


class Grammars:
    """A model's. Any thread may call it."""

    def __init__(self, vocabulary: Callable[[], Vocabulary], calls: CallFormat, slots: int) -> None:
        self._vocabulary, self._calls = vocabulary, calls
        # One for each running job if need be, so that no mask queues behind a slow one.
        self._threads = ThreadPoolExecutor(slots, "grammar")
        self._lock = threading.Lock()
        self._tokenizer = cache(self._build_tokenizer)
        self._compiled = lru_cache(_KEPT_GRAMMARS)(self._compile)

    def warm_up(self, end_tokens: frozenset[int]) -> None:
        """Indexing the vocabulary holds Python's lock for a third of a second."""
        with suppress(ImportError):  # A bare GPU host has no llguidance.
            self._tokenizer(end_tokens)

    def start(self, sequence: Sequence, end_tokens: frozenset[int]) -> TokenMasks:
        setting = "response_format" if sequence.request.json_schema else "tools"
        if rival := first_rival(given_fields(sequence.request), setting):
            raise InvalidRequest(f"{rival}: cannot be combined with {setting}")
        with self._lock:
            tokenizer = self._tokenizer(end_tokens)
        rules, matcher = self._compiled(Demand.of(sequence.request), tokenizer)
        with self._lock:  # llguidance lends an object to one thread at a time.
            matcher = matcher.deep_copy()
        return TokenMasks(matcher, tokenizer, rules, sequence, self._threads)

    def _compile(self, demand: Demand, tokenizer: Any) -> tuple[Rules, Any]:
        from llguidance import LLMatcher, LLParserLimits

        def compiled(grammar: str) -> Any:
            require_compilable(grammar)
            limits = LLParserLimits(verbose_errors=False)
            return LLMatcher(tokenizer, grammar, log_level=0, limits=limits)

        rules = Rules(demand, self._calls)
        if (matcher := compiled(rules.grammar())).is_error():
            for function, grammar in rules.each_schema().items():
                if (alone := compiled(grammar)).is_error():
                    raise unenforceable(function, _cause(alone))
        return rules, matcher

    def _build_tokenizer(self, end_tokens: frozenset[int]) -> Any:
        from llguidance import LLTokenizer, TokenizerWrapper

        adapter = TokenizerWrapper(_Adapter(self._vocabulary(), end_tokens))
        return LLTokenizer(adapter, eos_token=sorted(end_tokens), slices=LLTokenizer.json_slices())


class _Adapter:
    """What llguidance reads of a tokenizer."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, end_tokens: frozenset[int]) -> None:
        self.tokens = [spelling or b"<unused>" for spelling in vocabulary.spellings]
        self.special_token_ids = sorted(end_tokens.union(vocabulary.special))
        self.eos_token_id = min(end_tokens)
        self._encode = vocabulary.encode

    def __call__(self, text: bytes) -> list[int]:
        return self._encode(text.decode())


def _cause(matcher: Any) -> str:
    """Without the place in a grammar that the caller never saw."""
    lines = re.split(r"\n\s*\d+ \||\n<", matcher.get_error())[0].splitlines()
    cause = lines[-1] if "regex parse error" in lines[0] else lines[0]
    cause = re.sub(r"^at \S+ (failed to compile JSON schema: )?|\. Enable .*", "", cause)
    return "no answer can fit it" if "NoExtension" in cause else cause[:300]
