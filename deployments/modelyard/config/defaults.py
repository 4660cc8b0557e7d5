"""A model's `defaults`: request fields that apply when a request leaves them out."""

from typing import Any

from pydantic import PositiveInt

from modelyard.config.decoding import DecodingOptions
from modelyard.config.mistakes import Mistake, raise_mistakes
from modelyard.core.errors import excerpt
from modelyard.generation.defaults import conflict_among
from modelyard.runtimes.registry import RuntimeEntry

CHECKPOINT = "checkpoint"
# A caller that did not ask for these could not read the answer.
_SHAPING = {"n", "echo", "logprobs"}
_OF_TEXT_TASKS = {"truncate", "top_k", "top_n", "dimensions", "prompt_name"}


class _Defaults(DecodingOptions):
    truncate: bool = False
    top_n: PositiveInt | None = None
    dimensions: PositiveInt | None = None
    prompt_name: str | None = None


def check_defaults(defaults: object, runtime: RuntimeEntry | None) -> None:
    """For a validator. `runtime` is None if the model's type is unknown."""
    if defaults == CHECKPOINT:
        if runtime and runtime.kind != "language":
            raise ValueError("checkpoint is for language models, which have generation_config.json")
        return
    if not isinstance(defaults, dict):
        raise ValueError(f"should be checkpoint, or request fields, got {excerpt(defaults)}")
    given = _Defaults.model_validate(defaults).model_fields_set
    mistakes = [
        Mistake((key,), "changes an answer's form, so it can have no default")
        for key in given & _SHAPING
    ]
    if runtime:
        usable = _OF_TEXT_TASKS if runtime.might("embed") else set()
        usable = usable.union(DecodingOptions.model_fields if runtime.might("generate") else ())
        mistakes += [Mistake((key,), "does not apply to this type") for key in given - usable]
        if not runtime.might("generate") and defaults.get("top_k") in (0, -1):
            mistakes.append(Mistake(("top_k",), "should be above 0"))
    raise_mistakes(sorted(mistakes))
    if conflict := conflict_among(default_fields(defaults)):
        raise ValueError(conflict)


def default_fields(defaults: str | dict[str, Any]) -> dict[str, Any]:
    """As a request would hold them. A checkpoint's are known only where it is loaded."""
    if isinstance(defaults, str) or not defaults:
        return {}
    parsed = _Defaults.model_validate(defaults)
    return {name: getattr(parsed, name) for name in parsed.model_fields_set}
