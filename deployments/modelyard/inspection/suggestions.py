"""A config entry and a first request for an inspected model."""

import re
from dataclasses import dataclass
from typing import Any

from modelyard.core.tensors import Tensor
from modelyard.inspection.findings import Findings
from modelyard.runtimes.registry import RUNTIMES

_SUFFIXES = re.compile(
    r"(@.*|-symbol\.json|\.(tflite|onnx|keras|h5|hdf5|py|params|zip|tgz|tar|gz|mar))+$"
)


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any]


def model_name(source: str) -> str:
    """The last part of the source that is not a version, spelt as a config allows."""
    parts = (_SUFFIXES.sub("", part) for part in reversed(source.split("/")))
    names = (re.sub(r"[^A-Za-z0-9_.-]+", "-", part).strip("_.-")[:100] for part in parts)
    return next((name for name in names if re.search("[A-Za-z]", name)), "model")


def config_entry(findings: Findings) -> dict[str, str]:
    return {"type": findings.type, "source": findings.source}


def example_request(name: str, findings: Findings) -> Request | None:
    match findings.tasks[0]:
        case "complete":
            prompt = RUNTIMES[findings.type].example_prompt or "Hello"
            tokens = min(16, int(findings.details.get("context", 32)) // 2)
            body = {"model": name, "prompt": prompt, "max_tokens": tokens}
            return Request("/v1/completions", body)
        case "embed":
            return Request("/v1/embeddings", {"model": name, "input": "Hello, world."})
        case "classify":
            return Request("/v1/classify", {"model": name, "input": "Hello, world."})
        case "rerank":
            texts = {"query": "Is it cold?", "documents": ["I like tea.", "It is freezing."]}
            return Request("/v1/rerank", {"model": name, **texts})
        case "tag":
            return Request("/v1/tag", {"model": name, "input": "Ada Lovelace lived in London."})
    if (trial := findings.trial) is None:
        return None
    named = {"signature_name": trial.signature} if trial.signature else {}
    inputs = {key: _to_json(tensor) for key, tensor in trial.inputs.items()}
    return Request(f"/v1/models/{name}:predict", {**named, "inputs": inputs})


def _to_json(tensor: Tensor) -> object:
    if tensor.dtype == bool:
        return tensor.tolist()
    return tensor.real.astype(str if tensor.dtype == object else int).tolist()
