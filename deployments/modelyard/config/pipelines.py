"""`args.pipelines`: graphs of model calls, checked as far as they can be without running."""

import graphlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, ValidationError, model_validator

from modelyard.config.chat import ChatOptions
from modelyard.config.decoding import DecodingOptions
from modelyard.config.mistakes import Mistake, Strict, mistakes_in, nearest
from modelyard.config.references import Reference, references_in, unclosed_references_in
from modelyard.core.errors import excerpt
from modelyard.runtimes.registry import RuntimeEntry

Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_-]*$")]
INPUTS = "inputs"


class _Operation(NamedTuple):
    required: tuple[str, ...]
    optional: tuple[str, ...]
    results: tuple[str, ...]


_DECODING = tuple(name for name in DecodingOptions.model_fields if name not in ("n", "logprobs"))
_CHAT = tuple(
    name
    for name in ChatOptions.model_fields
    if name not in ("messages", "n", "echo", "logprobs", "top_logprobs")
)
OPERATIONS = {
    "embed": _Operation(
        ("input",), ("truncate", "dimensions", "prompt_name"), ("vector", "vectors")
    ),
    "similarity": _Operation(
        ("query", "candidates"),
        ("truncate", "top_n"),
        ("scores", "best", "best_score", "ranked", "texts"),
    ),
    "classify": _Operation(("input",), ("top_k", "truncate"), ("label", "score", "results")),
    "rerank": _Operation(
        ("query", "documents"),
        ("top_n", "truncate"),
        ("best", "best_index", "best_score", "texts", "results"),
    ),
    "tag": _Operation(("input",), ("truncate",), ("entities", "results")),
    "predict": _Operation(("inputs",), ("signature", "version"), ("outputs",)),
    "generate": _Operation(("prompt",), _DECODING, ("text", "texts", "finish_reason")),
    "chat": _Operation(("messages",), _CHAT, ("text", "finish_reason", "tool_calls")),
    "score": _Operation(("inputs", "targets"), (), ("score", "scores")),
}


class Condition(Strict):
    """Holds when every comparison that is given holds."""

    value: str
    below: float | None = None
    above: float | None = None
    one_of: list[Any] | None = None
    none_of: list[Any] | None = None

    @model_validator(mode="after")
    def _check_compares(self) -> Self:
        if all(test is None for test in (self.below, self.above, self.one_of, self.none_of)):
            raise ValueError("needs below, above, one_of or none_of")
        if not any(references_in(self.value)):
            raise ValueError(f"value should hold a ${{reference}}, got {excerpt(self.value)}")
        return self


class Step(Strict):
    model: str
    call: Literal[
        "embed", "similarity", "classify", "rerank", "tag", "predict", "generate", "chat", "score"
    ]
    args: dict[str, Any]
    when: Condition | None = None

    @property
    def needs(self) -> set[str]:
        """The steps that it waits for."""
        return {reference[0] for _, reference in references_in(self.model_dump())} - {INPUTS}

    def wrong_arguments(self) -> Iterator[Mistake]:
        required, optional, _ = OPERATIONS[self.call]
        for name in required:
            if name not in self.args:
                yield Mistake((name,), "is required")
        for name in self.args.keys() - {*required, *optional}:
            yield Mistake((name,), f"unknown key; {nearest(name, required + optional)}")
        literal = {name: v for name, v in self.args.items() if not any(references_in(v))}
        try:
            if self.call == "chat":
                ChatOptions.model_validate(self._chat_arguments(literal))
            else:
                DecodingOptions.model_validate({n: literal[n] for n in _DECODING if n in literal})
        except ValidationError as error:
            yield from mistakes_in(error)

    def _chat_arguments(self, literal: dict[str, Any]) -> dict[str, Any]:
        """Those that can be checked before their references are filled in."""
        known = {name: literal[name] for name in ("messages", *_CHAT) if name in literal}
        if "tools" in self.args.keys() - known:
            known.pop("tool_choice", None)
        return {"messages": [{"role": "user", "content": ""}]} | known


class Pipeline(Strict):
    inputs: list[Identifier]
    defaults: dict[str, Any] = Field(default_factory=dict)
    steps: dict[Identifier, Step] = Field(min_length=1)
    outputs: dict[str, Any] = Field(min_length=1)

    def mistakes(self, models: Mapping[str, RuntimeEntry | None]) -> Iterator[Mistake]:
        """Those in what it means, not in its form. A model of no known type has None."""
        for name, step in self.steps.items():
            where = ("steps", name, "model")
            if models and step.model not in models:
                hint = nearest(step.model, models)
                yield Mistake(where, f"unknown model {excerpt(step.model)}; {hint}")
            elif (runtime := models.get(step.model)) and not runtime.might(step.call):
                yield Mistake(where, f"a model of this type cannot {step.call}")
            yield from (found.under("steps", name, "args") for found in step.wrong_arguments())
        yield from self._graph_mistakes()

    def _graph_mistakes(self) -> Iterator[Mistake]:
        if INPUTS in self.steps:
            yield Mistake(("steps", INPUTS), "is the name of the request, so no step can have it")
        for name in self.defaults.keys() - self.inputs:
            yield Mistake(("defaults", name), f"is not an input; {nearest(name, self.inputs)}")
        filled = self.model_dump(include={"steps", "outputs"})
        for where in unclosed_references_in(filled):
            yield Mistake(where, "has a ${ with no }; close it, or write $${ for a literal one")
        for where, reference in references_in(filled):
            if problem := self._reference_problem(reference):
                yield Mistake(where, f"${{{'.'.join(reference)}}}: {problem}")
        try:
            graphlib.TopologicalSorter({n: step.needs for n, step in self.steps.items()}).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            yield Mistake(("steps", cycle[0]), f"is in a cycle: {' -> '.join(cycle)}")

    def _reference_problem(self, reference: Reference) -> str | None:
        source, *path = reference
        if source != INPUTS and source not in self.steps:
            return f"no such step; {nearest(source, [INPUTS, *self.steps])}"
        fields = self.inputs if source == INPUTS else OPERATIONS[self.steps[source].call].results
        if path and path[0] not in fields:
            return f"no such field; {nearest(path[0], fields)}"
        return None
