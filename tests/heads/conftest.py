"""Tiny checkpoints with task heads, behind the real HTTP application and no Ray."""

import httpx
import pytest
import yaml

from modelyard.backends.xla.encoder import XlaEncoder
from tests.fixtures.cluster import config_with
from tests.fixtures.tiny_bert import write_tiny_bert
from tests.fixtures.tiny_heads import HEADS, PROMPTS, write_tiny_head
from tests.released.without_ray import serving

PIPELINE = {
    "inputs": ["query", "documents"],
    "steps": {
        "ranking": {
            "model": "pair",
            "call": "rerank",
            "args": {"query": "${inputs.query}", "documents": "${inputs.documents}", "top_n": 2},
        },
        "names": {"model": "tags", "call": "tag", "args": {"input": "${ranking.best}"}},
        "short": {
            "model": "prompts",
            "call": "embed",
            "args": {"input": "${inputs.query}", "prompt_name": "passage", "dimensions": 2},
        },
    },
    "outputs": {"ranking": "${ranking}", "names": "${names.entities}", "vector": "${short.vector}"},
}


@pytest.fixture(scope="package")
def config(tmp_path_factory):
    """Each model is in a folder of its name, beside this file."""
    folder = tmp_path_factory.mktemp("heads")
    sources = [write_tiny_head(folder / head, "bert", head) for head in HEADS]
    sources.append(write_tiny_bert(folder / "prompts", **PROMPTS))
    models = {
        one.name: {"type": "bert", "source": str(one), "precision": "float32"} for one in sources
    }
    path = folder / "serve_config.yaml"
    path.write_text(yaml.safe_dump(config_with(models=models, pipelines={"search": PIPELINE})))
    return path


@pytest.fixture(autouse=True)
def compile_late(monkeypatch):
    monkeypatch.setattr(XlaEncoder, "compile", lambda *_: None)


@pytest.fixture(scope="package")
def url(config):
    with serving(config) as url:
        yield url


@pytest.fixture(scope="package")
def post(url):
    """Gives the answer's JSON, which must have that status."""

    def post(path, status=200, **body):
        response = http.post(path, json=body)
        assert response.status_code == status, response.text
        return response.json()

    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        yield post
