"""One version of a cluster's model."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

from modelyard.batching.inputs import find_signature
from modelyard.client import exchanges
from modelyard.client.connection import Connection
from modelyard.client.exchanges import Exchange
from modelyard.comparison.texts import Generated
from modelyard.core.calls import SOLE_INPUT, Ranked
from modelyard.core.errors import ConfigError
from modelyard.core.signatures import HANDLER_SIGNATURE, Signature, TensorSpec
from modelyard.offline.inputs import Record
from modelyard.offline.records import text_of
from modelyard.replay.bodies import invocation
from modelyard.replay.requests import (
    RequestOptions,
    chat_fields,
    documents_in,
    greedy_decoding,
    messages_in,
    option_of,
    prompt_in,
    tensors_in,
)
from modelyard.replay.side import Side, expecting
from modelyard.replay.tf_serving import EXAMPLE_TASKS, examples_exchange

TOP_LABELS = 5
Before = TypeVar("Before")


class ClusterModel(Side):
    """Every request names the version, so that a new one or a canary never answers instead."""

    server = "Modelyard"

    def __init__(self, connection: Connection, spelling: str) -> None:
        self.connection = connection
        with expecting("Modelyard's"):
            found = self._describe(spelling)
            self.model, self.version = found["name"], found["version"]
            self.name = f"{self.model}@{self.version}"
            self.signatures = {name: _signature(one) for name, one in found["signatures"].items()}
            handler = self.signatures.get(HANDLER_SIGNATURE)
            self.has_one_route = handler is not None and handler.stateful
            self.tasks = self._with_other_routes(found["tasks"])
            shared_by = [number for number, weight in found["traffic"].items() if weight]
            is_hidden = self._describe(self.name)["name"] != self.model
        if spelling == self.model and len(shared_by) > 1:
            raise ConfigError(
                f"{self.model!r} shares its traffic among versions {', '.join(shared_by)}. "
                f"Name one, as in {self.model}@{shared_by[0]}."
            )
        if is_hidden:
            raise ConfigError(f"Another model is called {self.name!r}, which hides that version.")

    def exchange(self, task: str, record: Record, options: RequestOptions) -> Exchange[Any]:
        if task == "invoke":
            return invocation(f"/predictions/{quote(self.name)}", record, options)
        if task in EXAMPLE_TASKS:
            path = f"/v1/models/{quote(self.model)}/versions/{self.version}"
            return examples_exchange(path, task, record, options)
        if task in ("generate", "chat"):
            return _then(self._completion(task, record, options), _generated)
        if task == "predict" or (task == "embed" and not self._embeds_text(record, options)):
            signature = find_signature(self.signatures, option_of(record, options, "signature"))
            inputs = tensors_in(record, options, signature)
            given = inputs.get(SOLE_INPUT, inputs)
            return exchanges.predict(self.model, given, signature.name, self.version)
        return self._text_exchange(task, record, options)

    def _text_exchange(self, task: str, record: Record, options: RequestOptions) -> Exchange[Any]:
        name, text = self.name, text_of(record, options.inputs_key[0])
        truncate = option_of(record, options, "truncate")
        match task:
            case "embed":
                prompt = option_of(record, options, "prompt_name")
                asked = exchanges.embed(name, [text], truncate, None, prompt)
                return _then(asked, lambda vectors: {"": vectors})
            case "classify":
                return _then(exchanges.classify(name, [text], TOP_LABELS, truncate), _only)
            case "tag":
                return _then(exchanges.tag(name, [text], truncate), _only)
        documents = documents_in(record, options)
        match task:
            case "rerank":
                # All of them, whatever `top_n` the model's defaults have.
                ranked = exchanges.rerank(name, text, documents, len(documents), truncate)
                return _then(ranked, _in_documents_order)
            case "similarity":
                return _then(exchanges.similarity(name, text, documents, truncate), _floats)
        return _then(exchanges.score(name, [text] * len(documents), documents), _floats)

    def _completion(self, task: str, record: Record, options: RequestOptions) -> Exchange[Any]:
        """Log-probabilities are asked for because they come with the tokens."""
        decoding = greedy_decoding(record, options)
        if task == "generate":
            return exchanges.generate(self.name, prompt_in(record, options), logprobs=0, **decoding)
        messages, fields = messages_in(record, options), chat_fields(record)
        return exchanges.chat(self.name, messages, logprobs=True, **fields, **decoding)

    def _embeds_text(self, record: Record, options: RequestOptions) -> bool:
        is_text = isinstance(record.fields.get(options.inputs_key[0]), str | bytes)
        is_lone = len(options.inputs_key) == 1 and not options.signature
        return "embed" in self.tasks and is_text and is_lone

    def _describe(self, spelling: str) -> Any:
        return self.connection.get(f"/v1/describe/{quote(spelling, safe='@')}").json()

    def _with_other_routes(self, tasks: list[str]) -> list[str]:
        if self.has_one_route:
            return ["invoke", *tasks]
        # A GPT-2 in TFLite also takes tensors, but is used for its text.
        tasks = sorted(tasks, key=lambda task: task != "generate")
        tasks += ["similarity"] if {"embed", "rerank"} & {*tasks} else []
        tasks += ["invoke"] if self.signatures else []
        methods = {signature.method for signature in self.signatures.values()}
        return tasks + [task for task, method in EXAMPLE_TASKS.items() if method in methods]


def _signature(described: dict[str, Any]) -> Signature:
    def specs(listed: list[dict[str, Any]]) -> tuple[TensorSpec, ...]:
        shapes = (None if one["shape"] is None else tuple(one["shape"]) for one in listed)
        return tuple(
            TensorSpec(one["name"], one["dtype"], shape, one["batch_axis"])
            for one, shape in zip(listed, shapes, strict=True)
        )

    flags = {name: described[name] for name in ("method", "stateful", "any_inputs", "any_outputs")}
    inputs, outputs = specs(described["inputs"]), specs(described["outputs"])
    return Signature(described["name"], inputs, outputs, **flags)


def _then(exchange: Exchange[Before], convert: Callable[[Before], Any]) -> Exchange[Any]:
    return Exchange(exchange.post, lambda response: convert(exchange.read(response)))


def _only(rows: list[list[Any]]) -> list[Any]:
    (row,) = rows
    return [one._replace(score=_floats([one.score])[0]) for one in row]


def _floats(scores: list[Any]) -> list[float]:
    """These routes write null for a NaN."""
    return [float("nan" if score is None else score) for score in scores]


def _in_documents_order(ranking: list[Ranked]) -> list[float]:
    return _floats([one.relevance_score for one in sorted(ranking, key=lambda one: one.index)])


def _generated(completion: Any) -> Generated:
    tokens = [entry.token for entry in completion.logprobs]
    calls = [(call.name, call.arguments) for call in completion.tool_calls]
    return Generated(completion.text, tokens, completion.finish_reason, calls)
