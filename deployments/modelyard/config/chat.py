"""The messages and options of `/v1/chat/completions` and `chat`."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from modelyard.config.decoding import DecodingOptions, RequestFields, schema_text
from modelyard.config.mistakes import nearest, parse_request
from modelyard.core.errors import InvalidRequest, excerpt, summarize
from modelyard.core.generation import MAX_LOGPROBS, Conversation

_WHOLE_CONTEXT = 2**31


def _join_parts(content: object) -> object:
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
            raise ValueError(f"the model takes only parts of type text, got {excerpt(part)}")
        texts.append(part[kind])
    return "\n".join(texts)


Content = Annotated[
    str, BeforeValidator(_join_parts, json_schema_input_type=str | list[dict[str, str]])
]
FunctionName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]


class CalledFunction(RequestFields):
    name: str
    arguments: str
    parsed_arguments: Any = Field(default=None, exclude=True)

    def for_template(self) -> dict[str, Any]:
        """Templates write the arguments as JSON themselves."""
        with suppress(ValueError, RecursionError):
            return {"name": self.name, "arguments": json.loads(self.arguments or "{}")}
        return self.model_dump()


class EarlierCall(RequestFields):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction
    index: int | None = None


class Message(RequestFields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content | None = None
    name: str | None = None
    tool_calls: list[EarlierCall] = Field(default=[], fail_fast=True)
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    # OpenAI's client sends these back with an answer that it was given.
    refusal: str | None = None
    annotations: list[Any] = []
    parsed: Any = None

    @model_validator(mode="after")
    def _check_role_has_its_fields(self) -> Self:
        if self.tool_calls and self.role != "assistant":
            raise ValueError("only the assistant has tool_calls")
        if self.content is None and self.refusal is None and not self.tool_calls:
            raise ValueError("needs content")
        return self

    def for_template(self) -> dict[str, Any]:
        given = {"name", "tool_call_id", "reasoning_content"} & self.model_fields_set
        message: dict[str, Any] = {
            "role": "system" if self.role == "developer" else self.role,
            "content": self.content or self.refusal or "",
            **{key: getattr(self, key) for key in given},
        }
        if self.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": call.type, "function": call.function.for_template()}
                for call in self.tool_calls
            ]
        return message


class Function(RequestFields):
    name: FunctionName
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    strict: bool = Field(default=True, exclude=True, description="A schema is always enforced.")


class Tool(RequestFields):
    type: Literal["function"]
    function: Function


class ChatOptions(DecodingOptions):
    messages: list[Message] = Field(min_length=1, max_length=10_000, fail_fast=True)
    max_tokens: int = Field(default=1, ge=1, description="By default, until the context is full.")
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=MAX_LOGPROBS)
    echo: Literal[False] = False
    tools: list[Tool] = Field(default=[], max_length=128, fail_fast=True)
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _read_newer_name(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("max_completion_tokens") is not None:
            value = dict(value)
            value["max_tokens"] = value.pop("max_completion_tokens")
        return value

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _check_one_form(cls, choice: object) -> object:
        """Otherwise a mistake is reported once for each form."""
        if isinstance(choice, dict):
            return Tool.model_validate(choice)
        if choice not in ("none", "auto", "required"):
            raise ValueError(f"should be none, auto, required or a function, got {excerpt(choice)}")
        return choice

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        names = [tool.function.name for tool in self.tools]
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs: needs logprobs to be true")
        if len(set(names)) < len(names):
            raise ValueError(f"tools: has {excerpt(max(names, key=names.count))} twice")
        if self.tool_choice not in ("none", "auto") and not names:
            raise ValueError("tool_choice: needs tools")
        if (name := self._chosen_function) and name not in names:
            raise ValueError(f"tool_choice: {excerpt(name)} is no tool; {nearest(name, names)}")
        if taken := self.chat_template_kwargs.keys() & {"messages", "tools"}:
            raise ValueError(f"chat_template_kwargs: cannot set {min(taken)!r}")
        return self

    def conversation(self) -> Conversation:
        chosen = self._chosen_function
        tools = [] if self.tool_choice == "none" else self.tools
        variables: dict[str, Any] = {"messages": [one.for_template() for one in self.messages]}
        if tools:
            variables["tools"] = [tool.model_dump() for tool in tools]
        try:
            text = json.dumps(variables | self.chat_template_kwargs, ensure_ascii=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidRequest(f"The messages are not JSON ({summarize(error)})") from None
        functions = [tool.function for tool in tools if chosen in (None, tool.function.name)]
        return Conversation(
            text,
            tuple((one.name, schema_text("tools", one.parameters)) for one in functions),
            must_call=self.tool_choice not in ("none", "auto"),
            parallel_calls=self.parallel_tool_calls and not chosen,
        )

    @property
    def _chosen_function(self) -> str | None:
        return self.tool_choice.function.name if isinstance(self.tool_choice, Tool) else None

    def _request_fields(self) -> dict[str, Any]:
        return super()._request_fields() | {
            "logprobs": self.top_logprobs if self.logprobs else None,
            "max_length": None if "max_tokens" in self.model_fields_set else _WHOLE_CONTEXT,
        }


def is_conversation(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and isinstance(prompt[0], dict)


def parse_chat(messages: object, options: Mapping[str, Any]) -> tuple[Conversation, ChatOptions]:
    listed = list(messages) if isinstance(messages, tuple) else messages
    parsed = parse_request(ChatOptions, {**options, "messages": listed})
    return parsed.conversation(), parsed
