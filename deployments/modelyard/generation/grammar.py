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

from modelyard.core.errors import InvalidRequest
from modelyard.core.generation import Conversation, GenerationRequest
from modelyard.generation.contract import Sequence
from modelyard.generation.grammar_rules import grammar_for, schemas_of
from modelyard.generation.tool_calls import CallFormat

# Most masks take a tenth of a millisecond. A step goes ahead without one that takes longer.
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

    def __init__(self, matcher: Any, sequence: Sequence, threads: ThreadPoolExecutor) -> None:
        self._matcher, self._sequence, self._threads = matcher, sequence, threads
        self.pending: Future[None] | None = None
        self.is_slow = False
        self._compute(sequence.request.already_generated)
        self._raise_any_error()

    @property
    def is_ready(self) -> bool:
        return self.pending is None or self.pending.done()

    def advance(self, token: int) -> None:
        """Raises if the mask under which `token` was chosen could not be computed."""
        self._raise_any_error()
        self.pending = self._threads.submit(self._compute, [token])

    def _compute(self, tokens: abc.Sequence[int]) -> None:
        started = time.thread_time()
        self._matcher.consume_tokens(list(tokens))
        self._sequence.allowed = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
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
        self._building = threading.Lock()
        self._tokenizer = cache(self._build_tokenizer)
        self._compiled = lru_cache(_KEPT_GRAMMARS)(self._compile)

    def warm_up(self, end_tokens: frozenset[int]) -> None:
        """Indexing the vocabulary holds Python's lock for a third of a second."""
        with suppress(ImportError):  # A bare GPU host has no llguidance.
            self._tokenizer(end_tokens)

    def start(self, sequence: Sequence, end_tokens: frozenset[int]) -> TokenMasks:
        request = sequence.request
        _refuse_what_would_break_it(request)
        matcher = self._compiled(grammar_for(request, self._calls), end_tokens)
        if matcher.is_error():
            for field, body in schemas_of(request):
                if (alone := self._compile(f"start: {body}", end_tokens)).is_error():
                    raise InvalidRequest(f"{field}: the schema cannot be enforced: {_cause(alone)}")
        with self._building:  # llguidance lends an object to one thread at a time.
            matcher = matcher.deep_copy()
        return TokenMasks(matcher, sequence, self._threads)

    def _compile(self, grammar: str, end_tokens: frozenset[int]) -> Any:
        from llguidance import LLMatcher, LLParserLimits

        with self._building:
            tokenizer = self._tokenizer(end_tokens)
        limits = LLParserLimits(verbose_errors=False)
        return LLMatcher(tokenizer, grammar, log_level=0, limits=limits)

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


def _refuse_what_would_break_it(request: GenerationRequest) -> None:
    given = {
        "stop": request.stop and request.json_schema,
        "echo": request.echo,
        "ignore_eos": request.ignore_eos,
        "num_beams": request.num_beams > 1,
    }
    if name := next((name for name, is_given in given.items() if is_given), None):
        other = "response_format" if request.json_schema else "tools"
        raise InvalidRequest(f"{name}: cannot be combined with {other}")


def _cause(matcher: Any) -> str:
    """Without the place in a grammar that the caller never saw."""
    first_line = matcher.get_error().partition("\n")[0]
    return re.sub(r"^at \S+ (failed to compile JSON schema: )?|\. Enable .*", "", first_line)[:300]
