"""Similarity, classification, tagging, scoring and pipelines."""

import math
from contextlib import suppress
from functools import partial

from pydantic import Field, SkipValidation
from starlette.requests import Request
from starlette.responses import Response

from modelyard.config.decoding import RequestFields
from modelyard.config.schema import Limits
from modelyard.core.errors import InvalidRequest
from modelyard.core.tensors import Tensor
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.pipelines import run_pipeline
from modelyard.protocols.wire.body import read_body, read_fields
from modelyard.protocols.wire.endpoint import endpoint
from modelyard.protocols.wire.json_tensors import tensor_from_json, with_json_tensors
from modelyard.protocols.wire.json_text import json_response, parse_json
from modelyard.protocols.wire.large_answers import (
    OBJECT_NUMBERS,
    PIECE_NUMBERS,
    dump_answer,
    dump_results,
)
from modelyard.protocols.wire.large_bodies import INLINE_BYTES, decode


class SimilarityRequest(RequestFields):
    model: str
    query: str
    candidates: SkipValidation[list[str]]
    truncate: bool = False


class ClassifyRequest(RequestFields):
    model: str
    input: SkipValidation[str | list[str]]
    top_k: int = Field(5, ge=1)
    truncate: bool = False


class TagRequest(RequestFields):
    model: str
    input: SkipValidation[str | list[str]]
    truncate: bool = False


class ScoreRequest(RequestFields):
    model: str
    inputs: SkipValidation[list[str]]
    targets: SkipValidation[list[str]]


async def similarity(gateway: Gateway, request: Request) -> Response:
    fields = await read_fields(request, gateway.limits, SimilarityRequest)
    scores = await gateway.similarity(
        fields.model, fields.query, fields.candidates, fields.given("truncate")
    )
    return json_response({"scores": scores})


async def classify(gateway: Gateway, request: Request) -> Response:
    fields = await read_fields(request, gateway.limits, ClassifyRequest)
    answer = await gateway.classifications(
        fields.model, fields.input, fields.given("top_k"), fields.given("truncate")
    )
    rows = ([{"label": label, "score": score} for label, score in row] for row in answer.each_row())
    return json_response(await dump_results(math.prod(answer.scores.shape), rows))


async def tag(gateway: Gateway, request: Request) -> Response:
    fields = await read_fields(request, gateway.limits, TagRequest)
    found = await gateway.tag(fields.model, fields.input, fields.given("truncate"))
    rows = ([entity._asdict() for entity in row] for row in found)
    return json_response(await dump_results(len(found) + sum(map(len, found)), rows))


async def score(gateway: Gateway, request: Request) -> Response:
    fields = await read_fields(request, gateway.limits, ScoreRequest)
    scores = await gateway.score(fields.model, fields.inputs, fields.targets)
    return json_response({"scores": scores})


async def pipeline(gateway: Gateway, request: Request) -> Response:
    body = await read_body(request, gateway.limits)
    inputs = await decode(len(body), _read_pipeline_inputs, body, gateway.limits)
    outputs, _ = await run_pipeline(gateway, request.path_params["name"], inputs)
    content = await dump_answer(_numbers_in(outputs), partial(with_json_tensors, outputs))
    return json_response(content)


def _read_pipeline_inputs(body: bytes, limits: Limits) -> object:
    inputs = parse_json(body, limits)
    return _with_arrays(inputs) if len(body) > INLINE_BYTES else inputs


def _with_arrays(value: object) -> object:
    """Large tables of numbers become arrays, which cross processes at once."""
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    with suppress(InvalidRequest):
        tensor = tensor_from_json("", value)
        if tensor.dtype != object and tensor.size > PIECE_NUMBERS and _is_exact(tensor):
            return tensor
    return value


def _is_exact(tensor: Tensor) -> bool:
    """Integers among floats became floats too, which rounds the large ones, such as ids."""
    return tensor.dtype.kind != "f" or bool(max(tensor.max(), -tensor.min()) < 2**53)


def _numbers_in(value: object) -> int:
    """Roughly, and without looking into lists."""
    if isinstance(value, dict):
        return sum(map(_numbers_in, value.values()))
    return len(value) * OBJECT_NUMBERS if isinstance(value, list) else getattr(value, "size", 1)


async def list_pipelines(gateway: Gateway, request: Request) -> Response:
    pipelines = gateway.config.pipelines.items()
    return json_response({"pipelines": {n: p.model_dump(exclude_none=True) for n, p in pipelines}})


ROUTES = [
    endpoint("POST", "/v1/similarity", similarity, operation="similarity"),
    endpoint("POST", "/v1/classify", classify, operation="classify"),
    endpoint("POST", "/v1/tag", tag, operation="tag"),
    endpoint("POST", "/v1/score", score, operation="score"),
    endpoint("POST", "/v1/pipelines/{name}", pipeline, operation="pipeline"),
    endpoint("GET", "/v1/pipelines", list_pipelines),
]
