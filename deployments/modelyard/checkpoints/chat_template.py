"""A checkpoint's chat template, rendered by transformers in Jinja's sandbox."""

import inspect
import json
import secrets
from collections.abc import Callable
from typing import Any

from modelyard.checkpoints.tokenizer import CheckpointTokenizer, any_of, label_bytes
from modelyard.checkpoints.tool_templates import find_call_format, with_tools_as_text
from modelyard.checkpoints.unused import Warn
from modelyard.core.errors import InvalidRequest, excerpt, summarize
from modelyard.core.generation import Conversation
from modelyard.generation.tool_calls import TAGGED_CALLS


class CheckpointChatTemplate:
    def __init__(self, tokenizer: CheckpointTokenizer) -> None:
        self._tokenizer, self._apply = tokenizer, tokenizer.wrapper.apply_chat_template
        # As a variable, `chat_template` would let a request bring a template of its own.
        self._reserved = {*inspect.signature(self._apply).parameters, "conversations"} - {"tools"}
        self._special = any_of(tokenizer.special_tokens)
        self._special_in_json = any_of(
            json.dumps(text, ensure_ascii=False)[1:-1] for text in tokenizer.special_tokens
        )
        self.end_tokens = frozenset([] if tokenizer.end_token is None else [tokenizer.end_token])
        self._render([{"role": "user", "content": "Hello"}])
        own_format = find_call_format(self._render, self._special)
        self._knows_tools, self.call_format = bool(own_format), own_format or TAGGED_CALLS

    def encode(self, conversation: Conversation, check: Callable[[str], None]) -> list[int]:
        """A special token that a caller spells out stays text, or it could start a turn."""
        escape = f"\ue000{secrets.randbits(64)}"
        escaped, count = self._special_in_json.subn(
            lambda found: found[0][:-1] + escape + found[0][-1], conversation.variables
        )
        variables = json.loads(escaped)
        if reserved := self._reserved & variables.keys():
            raise InvalidRequest(f"chat_template_kwargs: cannot set {excerpt(min(reserved))}")
        if not self._knows_tools:
            messages, tools = variables["messages"], variables.pop("tools", None)
            variables["messages"] = with_tools_as_text(messages, tools)
        try:
            text = self._render(variables.pop("messages"), **variables)
        except Exception as error:  # A template raises what it likes.
            cause = summarize(error).replace(escape, "")
            raise InvalidRequest(f"messages: the chat template refuses them: {cause}") from None
        check(text.replace(escape, ""))
        if count:
            return self._tokenizer.encode_literally(text, self._special, escape)
        return self._tokenizer.encode_as_written(text)

    def label(self, token: int) -> str:
        return label_bytes(self._tokenizer.spell(token))

    def _render(self, messages: list[Any], is_open: bool = True, /, **variables: Any) -> str:
        """`is_open` adds the start of the assistant's turn."""
        text: str = self._apply(
            messages, add_generation_prompt=is_open, tokenize=False, **variables
        )
        return text


def read_chat_template(tokenizer: CheckpointTokenizer, warn: Warn) -> CheckpointChatTemplate | None:
    """A broken template costs the model its chat, and not its completions."""
    if not tokenizer.wrapper.chat_template:
        return None
    try:
        return CheckpointChatTemplate(tokenizer)
    except Exception as error:
        warn(f"The chat template does not render, so there is no chat: {summarize(error)}")
        return None
