"""The OpenAPI document of the routes, with this cluster's own models and pipelines."""

import re
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from modelyard.config.schema import ClusterConfig
from modelyard.protocols.native.rerank import RerankRequest
from modelyard.protocols.native.routes import (
    ClassifyRequest,
    ScoreRequest,
    SimilarityRequest,
    TagRequest,
)
from modelyard.protocols.open_inference.generate import GenerateRequest
from modelyard.protocols.open_inference.infer_http import InferRequest
from modelyard.protocols.open_inference.service import SERVER_METADATA
from modelyard.protocols.openai.chat import ChatRequest
from modelyard.protocols.openai.completions import CompletionRequest
from modelyard.protocols.openai.embeddings import EmbeddingRequest


class PredictRequest(BaseModel):
    """Exactly one of `instances` and `inputs`."""

    signature_name: str = ""
    instances: list[Any] | None = None
    inputs: Any = None


class ExamplesRequest(BaseModel):
    """For a signature that parses tf.Examples. Name its features, and write a float as `2.0`."""

    signature_name: str = ""
    context: dict[str, Any] = {}
    examples: list[dict[str, Any]]


class _Operation(NamedTuple):
    path: str
    summary: str
    body: type[BaseModel] | None = None


_V1 = ("/v1/models/{model}", "/v1/models/{model}/versions/{version}")
_V2 = ("/v2/models/{model}", "/v2/models/{model}/versions/{version}")
_MMS = "multi-model-server and SageMaker"
_INVOCATIONS = {
    "/predictions/{model}": "Run the model on a file, a form or a table",
    "/invocations": "The same, for the model in the query, or the only one",
    "/models/{model}/invoke": "The same, as a multi-model endpoint calls its container",
    "/endpoints/{model}/invocations": "The same, for boto3's invoke_endpoint",
}
_OTHER_BODIES = ("image/jpeg", "image/png", "text/csv", "application/x-npy", "multipart/form-data")
_FAMILIES = {
    "OpenAI": [
        _Operation("/v1/chat/completions", "Answer a conversation", ChatRequest),
        _Operation("/v1/completions", "Complete a prompt", CompletionRequest),
        _Operation("/v1/embeddings", "Embed texts", EmbeddingRequest),
        _Operation("/v1/models", "List the models"),
    ],
    "Native": [
        _Operation("/v1/similarity", "Compare a query with candidates", SimilarityRequest),
        _Operation("/v1/classify", "Classify texts", ClassifyRequest),
        _Operation("/v1/rerank", "Rank documents for a query", RerankRequest),
        _Operation("/v2/rerank", "The same, for Cohere's v2 clients", RerankRequest),
        _Operation("/v1/tag", "Find the entities in texts", TagRequest),
        _Operation("/v1/score", "Score targets given inputs", ScoreRequest),
        _Operation("/v1/pipelines", "List the pipelines"),
        _Operation("/v1/describe/{model}", "What the model can do, and its signatures"),
    ],
    "TF Serving": [
        _Operation(base + ending, summary, body)
        for base in (*_V1, "/v1/models/{model}/labels/{label}")
        for ending, summary, body in (
            ("", "The state of each version", None),
            ("/metadata", "The signatures", None),
            (":predict", "Run a signature", PredictRequest),
            (":classify", "Classify tf.Examples", ExamplesRequest),
            (":regress", "Regress tf.Examples", ExamplesRequest),
        )
    ],
    "Open Inference Protocol": [
        _Operation("/v2", "The server's metadata"),
        _Operation("/v2/health/live", "Whether the server runs"),
        _Operation("/v2/health/ready", "Whether every model that should be is ready"),
        *(
            _Operation(base + ending, summary, body)
            for base in _V2
            for ending, summary, body in (
                ("", "The inputs and outputs", None),
                ("/ready", "Whether the model answers", None),
                ("/infer", "Run the model", InferRequest),
                ("/generate", "Complete a prompt", GenerateRequest),
                ("/generate_stream", "Complete a prompt, as server-sent events", GenerateRequest),
            )
        ),
    ],
    _MMS: [
        _Operation("/ping", "Whether the models are healthy"),
    ],
    "Operations": [
        _Operation("/healthz", "Whether the ingress runs"),
        _Operation("/readyz", "Whether every model that should be is ready"),
        _Operation("/v1/status", "Each model's state and replicas"),
        _Operation("/metrics", "Prometheus metrics"),
    ],
}
_RESPONSES = {
    "200": "The answer",
    "400": "A wrong field, shape, dtype or input name",
    "401": "A missing or wrong key",
    "404": "An unknown model or version",
    "413": "Past a size limit",
    "429": "The model's queue is full",
    "503": "The model failed to load",
    "504": "The deadline passed",
}


def openapi_document(config: ClusterConfig) -> dict[str, Any]:
    bodies = {entry.body for entries in _FAMILIES.values() for entry in entries if entry.body}
    references, definitions = models_json_schema(
        [(body, "validation") for body in sorted(bodies, key=str)],
        ref_template="#/components/schemas/{model}",
    )
    model = {"type": "string", "enum": list(config.models)}
    for schema in definitions["$defs"].values():
        if "model" in schema["properties"]:
            schema["properties"]["model"] = model
    paths = {
        path: _path_item(family, path, summary, body and references[body, "validation"], model)
        for family, entries in _FAMILIES.items()
        for path, summary, body in entries
    }
    for path, summary in _INVOCATIONS.items():
        paths[path] = _invocation_item(path, summary, model)
    for name, pipeline in config.pipelines.items():
        inputs = {
            "type": "object",
            "properties": {key: {} for key in pipeline.inputs},
            "required": [key for key in pipeline.inputs if key not in pipeline.defaults],
        }
        path = f"/v1/pipelines/{name}"
        paths[path] = _path_item("Native", path, f"Run the pipeline {name}", inputs, model)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Modelyard", "version": SERVER_METADATA["version"]},
        "paths": paths,
        "security": [{"key": []}, {}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _invocation_item(path: str, summary: str, model: dict[str, Any]) -> dict[str, Any]:
    rows = {
        "type": ["array", "object"],
        "properties": {},
        "description": "The input's rows, or an object that has them for each input.",
    }
    item = _path_item(_MMS, path, summary, rows, model)
    operation = item["post"]
    operation["requestBody"]["content"] |= {media_type: {} for media_type in _OTHER_BODIES}
    operation["responses"]["503"] = {"description": "The model failed, or its queue is full"}
    del operation["responses"]["429"]
    if not operation["parameters"]:
        operation["parameters"].append({"name": "model_name", "in": "query", "schema": model})
    return item


def _path_item(
    family: str, path: str, summary: str, body: object, model: dict[str, Any]
) -> dict[str, Any]:
    kinds = {"model": model, "version": {"type": "integer", "minimum": 0}}
    operation: dict[str, Any] = {
        "tags": [family],
        "summary": summary,
        "parameters": [
            {"name": n, "in": "path", "required": True, "schema": kinds.get(n, {"type": "string"})}
            for n in re.findall(r"\{(\w+)\}", path)
        ],
        "responses": {status: {"description": text} for status, text in _RESPONSES.items()},
    }
    if not body:
        return {"get": operation}
    operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": body}}}
    return {"post": operation}
