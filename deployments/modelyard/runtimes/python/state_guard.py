"""Keeps made-up requests away from code that may have state.

A graph shows whether it has any, and Python does not. So unless the file declares it, the first
batch probe runs in a second process, and ends by repeating its first call. If that answer has
changed, requests are never joined, and the process that serves them has seen nothing but them.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager, suppress

from modelyard.batching.agreement import agree, last_digits
from modelyard.batching.batch_probe import MustNotProbe, Undecided
from modelyard.core.errors import LoadError, ModelyardError
from modelyard.core.tensors import Tensors
from modelyard.runtimes.python.declarations import VARIABLE
from modelyard.runtimes.python.user_code import UNNAMED_INPUT, UserCode

Call = Callable[[str, Tensors, str], Tensors]
"""As `UserCode.call`."""

# Bad requests are probed too, and each probe that they spoil costs a load.
_TRIES = 2
_MOST_KINDS = 64


class StateGuard:
    def __init__(self, start: Callable[[], UserCode], stateful: bool | None) -> None:
        self._start = start
        self.code = start()
        self._is_stateless = stateful is False
        self._why_not_probe: str | None = None
        self._has_run = False
        self._tries = _TRIES
        self._answered_kinds: set[Hashable] = set()

    def call(self, function: str, tensors: Tensors, unnamed: str = UNNAMED_INPUT) -> Tensors:
        self._has_run = True
        answer = self.code.call(function, tensors, unnamed)
        if not self._is_stateless and len(self._answered_kinds) < _MOST_KINDS:
            kind = frozenset((name, one.dtype, one.ndim) for name, one in tensors.items())
            if kind not in self._answered_kinds:
                self._answered_kinds.add(kind)
                self._tries = _TRIES
        return answer

    def reset(self) -> None:
        if self._has_run and not self._is_stateless:
            self.code.restart()
            self._has_run = False

    @contextmanager
    def for_probe(self) -> Iterator[Call]:
        """Raises `MustNotProbe` or `Undecided`, before or after the probe."""
        if self._is_stateless:
            yield self.call
            return
        first_calls: dict[str, tuple[Tensors, str, Tensors]] = {}
        with closing(self._second_process()) as copy:

            def call(function: str, tensors: Tensors, unnamed: str) -> Tensors:
                answer = copy.call(function, tensors, unnamed)
                first_calls.setdefault(function, (tensors, unnamed, answer))
                return answer

            try:
                yield call
            finally:
                if not all(_repeats(copy, name, *first) for name, first in first_calls.items()):
                    raise self._refuse("its code has state or is random", True)
                self._is_stateless = len(first_calls) == len(copy.functions)

    def _second_process(self) -> UserCode:
        if self._why_not_probe:
            raise MustNotProbe(self._why_not_probe)
        if not self._tries:
            raise Undecided("the code refused the rows of earlier probes")
        self._tries -= 1
        try:
            return self._start()
        except LoadError as error:
            reason = f"a second process, for the batch probe, did not start ({error.cause})"
            raise self._refuse(reason, False) from error

    def _refuse(self, reason: str, stateful: bool) -> MustNotProbe:
        advice = f"If it has {'' if stateful else 'no '}state, declare {VARIABLE} = "
        self._why_not_probe = f'{reason}. {advice}{{"stateful": {stateful}}}.'
        return MustNotProbe(self._why_not_probe)


def _repeats(code: UserCode, function: str, tensors: Tensors, unnamed: str, first: Tensors) -> bool:
    with suppress(ModelyardError):
        again = code.call(function, tensors, unnamed)
        return first.keys() == again.keys() and all(
            agree(value, again[name], last_digits(value)) for name, value in first.items()
        )
    return False
