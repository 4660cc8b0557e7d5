"""How a model writes its calls to tools, and reading them out of its text as it comes."""

import secrets
from collections.abc import Generator
from typing import NamedTuple

from modelyard.core.generation import ToolCall, join_calls
from modelyard.generation.text import StopFilter

# Mistral's templates take no other length.
ID_CHARACTERS = 9


class CallFormat(NamedTuple):
    """opening, name, middle, arguments; for each further call the same after separator; closing."""

    opening: str
    middle: str
    closing: str
    separator: str | None
    """None if the model makes one call at a time."""
    trigger: str
    """The start of `opening`. Once the model has written this, it is held to a call."""

    @property
    def is_tagged(self) -> bool:
        """If not, a call looks like any JSON, and counts only at the start of an answer."""
        return not self.trigger.startswith(("{", "[{"))


TAGGED_CALLS = CallFormat(
    '<tool_call>\n{"name": "',
    '", "arguments": ',
    "}\n</tool_call>",
    '}\n</tool_call>\n<tool_call>\n{"name": "',
    "<tool_call>",
)
"""For a model whose template has no form of its own."""

_Reading = Generator[None, str, str]
"""Is sent a character at a time."""


class CallParser:
    """Splits text into content and calls. A grammar has seen to it that calls are well formed."""

    def __init__(self, form: CallFormat, only_first: bool = False) -> None:
        """With `only_first`, text that does not begin with a call is all content."""
        self.count = 0
        self._form, self._only_first = form, only_first or not form.is_tagged
        self._content = StopFilter([form.trigger])
        self._parts: list[ToolCall] = []
        self._reader = self._read_calls()
        next(self._reader)

    def push(self, text: str, last: bool) -> tuple[str, tuple[ToolCall, ...]]:
        content = ""
        for character in text:
            if self._content.stopped:
                self._reader.send(character)
                continue
            content += self._content.push(character)
            if content and self._only_first:
                content += self._content.flush()
                self._content = StopFilter([])
        parts, self._parts = self._parts, []
        return content + (self._content.flush() if last else ""), join_calls(parts)

    def _read_calls(self) -> _Reading:
        form = self._form
        yield from _read_until(form.opening.removeprefix(form.trigger))
        while True:
            name = yield from _read_until(form.middle)
            call_id = secrets.token_hex(ID_CHARACTERS)[:ID_CHARACTERS]
            self._parts.append(ToolCall(self.count, call_id, name, ""))
            self.count += 1
            yield from self._read_arguments()
            # After the last call this reads the closing, and waits for ever.
            yield from _read_until(form.separator or "\0")

    def _read_arguments(self) -> Generator[None, str, None]:
        """One JSON object."""
        depth, is_quoted, is_escaped = 0, False, False
        while True:
            character = yield
            self._parts.append(ToolCall(self.count - 1, "", "", character))
            if is_quoted:
                is_quoted = is_escaped or character != '"'
                is_escaped = character == "\\" and not is_escaped
                continue
            is_quoted = character == '"'
            depth += (character == "{") - (character == "}")
            if not depth:
                return


def _read_until(end: str) -> _Reading:
    text = ""
    while not text.endswith(end):
        text += yield
    return text.removesuffix(end)
