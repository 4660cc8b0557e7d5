"""The handle's methods, under their own names, as HTTP requests and ways to read the answers."""

import base64
import io
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote

import httpx
import numpy as np
import orjson

from modelyard.client.completions import Completion
from modelyard.client.connection import Post, Unreachable
from modelyard.config.chat import is_conversation, parse_chat
from modelyard.config.decoding import DecodingOptions
from modelyard.config.mistakes import parse_request
from modelyard.config.schema import Limits
from modelyard.core import errors
from modelyard.core.calls import Entity, LabelScore, Ranked, VersionChoice
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.tensors import Tensor, Tensors
from modelyard.gateway.arguments import as_predict_call
from modelyard.protocols.open_inference.tensors import DeclaredInput, datatype_of, to_raw
from modelyard.protocols.wire.declared_shapes import ShapeBudget

_JSON_LENGTH = "Inference-Header-Content-Length"
# The server limits requests. An answer is as large as the model makes it.
_NO_LIMITS = Limits(max_body_bytes=sys.maxsize, max_rows=sys.maxsize)
_STREAM_ERRORS = {
    "model_not_found": errors.NotFound,
    "request_too_large": errors.TooLarge,
    "rate_limit_exceeded": errors.Overloaded,
    "model_unavailable": errors.ModelUnavailable,
    "deadline_exceeded": errors.DeadlineExceeded,
    "invalid_request_error": errors.InvalidRequest,
}

Result = TypeVar("Result")


class Exchange(NamedTuple, Generic[Result]):
    post: Post
    read: Callable[[httpx.Response], Result]


Method = Callable[..., Exchange[Result]]


def embed(
    model: str,
    texts: Sequence[str],
    truncate: bool | None,
    dimensions: int | None = None,
    prompt_name: str | None = None,
) -> Exchange[Tensor]:
    def read(answer: Any) -> Tensor:
        rows = (base64.b64decode(row["embedding"]) for row in answer["data"])
        return np.stack([np.frombuffer(row, "<f4") for row in rows])

    body: dict[str, object] = {"model": model, "input": texts, "encoding_format": "base64"}
    options = {"truncate": truncate, "dimensions": dimensions, "prompt_name": prompt_name}
    # An earlier release of the server refuses a field that it does not know.
    body |= {name: value for name, value in options.items() if value is not None}
    return _in_json("/v1/embeddings", body, read)


def similarity(
    model: str, query: str, candidates: Sequence[str], truncate: bool | None
) -> Exchange[list[float]]:
    body = {"model": model, "query": query, "candidates": candidates, "truncate": truncate}
    return _in_json("/v1/similarity", body, lambda answer: answer["scores"])


def classify(
    model: str, texts: Sequence[str], top_k: int | None, truncate: bool | None
) -> Exchange[list[list[LabelScore]]]:
    def read(answer: Any) -> list[list[LabelScore]]:
        return [[LabelScore(r["label"], r["score"]) for r in row] for row in answer["results"]]

    body = {"model": model, "input": texts, "top_k": top_k, "truncate": truncate}
    return _in_json("/v1/classify", body, read)


def rerank(
    model: str, query: str, documents: Sequence[str], top_n: int | None, truncate: bool | None
) -> Exchange[list[Ranked]]:
    def read(answer: Any) -> list[Ranked]:
        return [Ranked(one["index"], one["relevance_score"]) for one in answer["results"]]

    body = {"model": model, "query": query, "documents": documents}
    return _in_json("/v1/rerank", {**body, "top_n": top_n, "truncate": truncate}, read)


def tag(model: str, texts: Sequence[str], truncate: bool | None) -> Exchange[list[list[Entity]]]:
    def read(answer: Any) -> list[list[Entity]]:
        return [
            [Entity(*(one[n] for n in Entity._fields)) for one in row] for row in answer["results"]
        ]

    return _in_json("/v1/tag", {"model": model, "input": texts, "truncate": truncate}, read)


def score(model: str, inputs: Sequence[str], targets: Sequence[str]) -> Exchange[list[float]]:
    body = {"model": model, "inputs": inputs, "targets": targets}
    return _in_json("/v1/score", body, lambda answer: answer["scores"])


def pipeline(name: str, inputs: Mapping[str, Any]) -> Exchange[dict[str, Any]]:
    return _in_json(f"/v1/pipelines/{_segment(name)}", inputs, dict)


def predict(
    model: str, inputs: object, signature: str | None, version: VersionChoice
) -> Exchange[Tensors]:
    """Through the Open Inference Protocol, whose binary form carries arrays as they are."""
    call = as_predict_call(inputs, signature, version)
    blobs = [to_raw(tensor) for tensor in call.inputs.values()]
    declared = [
        {
            "name": name,
            "datatype": datatype_of(tensor.dtype),
            "shape": tensor.shape,
            "parameters": {"binary_data_size": len(blob)},
        }
        for (name, tensor), blob in zip(call.inputs.items(), blobs, strict=True)
    ]
    parameters = {"binary_data_output": True, "cast_inputs": True, "signature_name": signature}
    header = _encode({"inputs": declared, "parameters": parameters})
    chosen = "" if call.version is None else f"/versions/{_segment(call.version)}"
    headers = {_JSON_LENGTH: str(len(header)), "Content-Type": "application/octet-stream"}
    path = f"/v2/models/{_segment(model)}{chosen}/infer"
    return Exchange(Post(path, b"".join([header, *blobs]), headers), _read_tensors)


def generate(model: str, prompt: Any, **options: Any) -> Exchange[Completion | list[Completion]]:
    def read(answer: Any) -> Completion | list[Completion]:
        completions = [Completion.of_choice(choice) for choice in answer["choices"]]
        one_prompt = isinstance(prompt, str) or not isinstance(prompt[0], str | list | tuple)
        return completions[0] if one_prompt and len(completions) == 1 else completions

    return _in_json("/v1/completions", _completion_body(model, prompt, options), read)


def chat(model: str, messages: Any, **options: Any) -> Exchange[Completion | list[Completion]]:
    def read(answer: Any) -> Completion | list[Completion]:
        completions = [Completion.of_choice(choice) for choice in answer["choices"]]
        return completions[0] if len(completions) == 1 else completions

    return _in_json("/v1/chat/completions", _chat_body(model, messages, options), read)


def stream(model: str, prompt: Any, **options: Any) -> Post:
    if is_conversation(prompt):
        body = _chat_body(model, prompt, options) | {"stream": True}
        return Post("/v1/chat/completions", _encode(body))
    body = _completion_body(model, prompt, options) | {"stream": True}
    return Post("/v1/completions", _encode(body))


class Events:
    """Reads a stream's bytes as they come. httpx's own lines also end at U+2028 within a text."""

    def __init__(self) -> None:
        self._unread = b""
        self._is_complete = False

    def feed(self, chunk: bytes) -> Iterator[Completion]:
        *events, self._unread = (self._unread + chunk).split(b"\n\n")
        for event in events:
            if (data := event.removeprefix(b"data: ")) == b"[DONE]":
                self._is_complete = True
            elif error := (content := orjson.loads(data)).get("error"):
                kind = _STREAM_ERRORS.get(error["code"] or error["type"], errors.InferenceFailed)
                raise kind(error["message"])
            else:
                pieces = map(Completion.of_choice, content["choices"])
                yield from (piece for piece in pieces if piece.says_something)

    def check_complete(self) -> None:
        if not self._is_complete:
            raise Unreachable("The stream broke off before its end.")


def _completion_body(model: str, prompt: Any, options: dict[str, Any]) -> dict[str, Any]:
    parse_request(DecodingOptions, options)  # The route takes more than a handle does.
    return {"model": model, "prompt": prompt, **options}


def _chat_body(model: str, messages: Any, options: dict[str, Any]) -> dict[str, Any]:
    parse_chat(messages, options)
    return {"model": model, "messages": messages, **options}


def _read_tensors(response: httpx.Response) -> Tensors:
    body, outputs = io.BytesIO(response.content), {}
    header = orjson.loads(body.read(int(response.headers.get(_JSON_LENGTH, -1))))
    for one in header["outputs"]:
        tensor = DeclaredInput(one["name"], one["datatype"], one["shape"], ShapeBudget(_NO_LIMITS))
        raw = body.read(one["parameters"]["binary_data_size"])
        outputs[one["name"]] = tensor.from_raw(raw).unpack().copy()
    return outputs


def _in_json(path: str, body: object, read: Callable[[Any], Result]) -> Exchange[Result]:
    return Exchange(Post(path, _encode(body)), lambda answer: read(orjson.loads(answer.content)))


def _encode(body: object) -> bytes:
    """Not with orjson, which would send NaN as null."""
    try:
        return json.dumps(body, default=_plain).encode()
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"The arguments cannot be sent as JSON: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"got {excerpt(value)}")


def _segment(name: object) -> str:
    """Dots too, or a name of `..` would lead to another route."""
    return quote(str(name), safe="", errors="replace").replace(".", "%2E")
