"""Tools in a chat template: finding the form that it gives calls, or supplying one."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

from modelyard.generation.tool_calls import ID_CHARACTERS, TAGGED_CALLS, CallFormat

Message = dict[str, Any]

_NAME, _WORDS = "probe_function", "Probe words"
_ARGUMENTS = {"probe_key": "probe value"}
_ARGUMENTS_PATTERN = r'\{\s*"probe_key":\s*"probe value"\s*\}'
_PARAMETERS = {"type": "object", "properties": {"probe_key": {"type": "string", "description": ""}}}
_TOOL = {
    "type": "function",
    "function": {"name": _NAME, "description": "Probes.", "parameters": _PARAMETERS},
}
_QUESTION = {"role": "user", "content": "Hello"}
_TAG = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")


def find_call_format(render: Callable[..., str], special: re.Pattern[str]) -> CallFormat | None:
    """Renders a turn of known calls, and sees what is written around their names and arguments.

    None if the template leaves out tools or calls, or writes arguments as anything but JSON.
    """

    def turn(**answer: Any) -> str:
        messages = [_QUESTION, {"role": "assistant", "content": "", **answer}]
        return render(messages, False, tools=[_TOOL])

    def calls(count: int) -> list[str]:
        """The text around them, less all that a turn of words has too."""
        function = {"name": _NAME, "arguments": _ARGUMENTS}
        ids = (str(number) * ID_CHARACTERS for number in range(count))
        text = turn(tool_calls=[{"id": n, "type": "function", "function": function} for n in ids])
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(before, text, strict=False))
        own = text[len([*shared]) :].lstrip()
        if turn_end := special.search(after):
            own = own[: own.rindex(turn_end[0])]
        return re.split(f"{_NAME}|{_ARGUMENTS_PATTERN}", own.rstrip())

    try:
        before, after = turn(content=_WORDS).split(_WORDS)
        opening, middle, closing = calls(1)
    except Exception:  # A template raises what it likes.
        return None
    if _NAME not in before or not opening or not middle:
        return None
    separator = None
    with suppress(Exception):
        _, _, separator, _, _ = calls(2)
    tag = _TAG.match(opening)
    return CallFormat(opening, middle, closing, separator or None, tag[0] if tag else opening)


def with_tools_as_text(messages: list[Message], tools: list[Any] | None) -> list[Message]:
    """For a template that knows only words. Tools are described at the start of the first turn."""
    written: list[Message] = []
    follows_result = False
    for message in messages:
        is_result, content = message["role"] == "tool", message["content"]
        if is_result:
            content = f"<tool_response>\n{content}\n</tool_response>"
        calls = (_written_call(**call["function"]) for call in message.pop("tool_calls", ()))
        content = "\n".join(filter(None, [content, *calls]))
        if is_result and follows_result:  # Many templates want the roles to alternate.
            written[-1]["content"] += f"\n{content}"
        else:
            written.append(message | {"content": content} | ({"role": "user"} if is_result else {}))
        follows_result = is_result
    if tools:
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        example = _written_call("NAME", {"ARGUMENT": "VALUE"})
        guide = f"You may call these functions:\n{listed}\n\nTo call one, write:\n{example}"
        written[0]["content"] = f"{guide}\n\n{written[0]['content']}"
    return written


def _written_call(name: str, arguments: object) -> str:
    form = TAGGED_CALLS
    text = json.dumps(arguments, ensure_ascii=False)
    return form.opening + name + form.middle + text + form.closing
