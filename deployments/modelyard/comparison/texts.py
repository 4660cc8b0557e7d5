"""Generated text, and the first token at which two completions part."""

from collections.abc import Sequence
from itertools import zip_longest
from os.path import commonprefix
from typing import NamedTuple

from modelyard.comparison.outcome import Outcome, measured
from modelyard.core.errors import excerpt

_SHOWN_BEFORE = 20


class Generated(NamedTuple):
    text: str
    tokens: Sequence[str | int]
    """Empty if they are not known."""
    finish_reason: str | None
    tool_calls: Sequence[tuple[str, str]] = ()
    """Names and arguments. Their ids are random."""


def compare_generated(a: Generated, b: Generated) -> Outcome:
    """Tokens only say where: two tokenizers may spell the same text differently."""
    if a.text != b.text:
        reason = _parting(a.text, b.text)
    elif list(a.tool_calls) != list(b.tool_calls):
        calls = (" ".join(f"{name}({given})" for name, given in one.tool_calls) for one in (a, b))
        reason = f"tool call {_parting(*calls)}"
    elif a.finish_reason != b.finish_reason:
        reason = f"finish_reason {a.finish_reason} became {b.finish_reason}"
    else:
        return measured("", 0, text_changed=0)
    pairs = enumerate(zip_longest(a.tokens, b.tokens), 1)
    place = next((place for place, (x, y) in pairs if x != y), None)
    if place is None:
        return measured(reason, 1, text_changed=1)
    reason = f"at token {place}, {reason}"
    return measured(reason, 1 + 1 / place, text_changed=1, first_differing_token=place)


def _parting(a: str, b: str) -> str:
    shared = len(commonprefix([a, b]))  # noqa: RUF071  (of texts, not paths)
    start = max(0, shared - _SHOWN_BEFORE)
    lead = "..." if start else ""
    return " became ".join(excerpt(lead + text[start:]) for text in (a, b))
