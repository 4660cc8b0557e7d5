"""The shipped config's settings under plain `serve run`, with an application for each model."""

import shutil
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import pytest

from modelyard.sources.uri import EXAMPLES
from tests.fixtures.cluster import Cluster, SharedCluster, config_of_applications
from tests.fixtures.collector import Collector

KEY, OTHER_KEY = "a-key-for-tests", "another-key-for-tests"
INTENT = {"type": "mxnet", "source": "example://banking77", "max_replicas": 1}
QUESTION = "I lost my card"
PIPELINE = {
    "inputs": ["text"],
    "steps": {"s": {"model": "changed", "call": "classify", "args": {"input": "${inputs.text}"}}},
    "outputs": {"label": "${s.label}"},
}


def copy_of_intent(folder, label_prefix=""):
    shutil.copytree(EXAMPLES / "banking77", folder)
    labels = (folder / "labels.txt").read_text().split()
    (folder / "labels.txt").write_text("".join(f"{label_prefix}{label}\n" for label in labels))


def label(cluster, model):
    return cluster.post("/v1/classify", model=model, input=QUESTION)["results"][0][0]["label"]


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    with SharedCluster(partial(started, tmp_path_factory)) as shared:
        yield shared


@pytest.fixture(scope="module")
def cluster(shared):
    return shared.running()


@contextmanager
def started(tmp_path_factory):
    gpt2 = {"type": "gpt2", "source": "hf://openai-community/gpt2", "max_batch_size": 4}
    models = {name: dict(INTENT) for name in ("intent", "changed", "broken", "removed")}
    config = config_of_applications(
        {**models, "gpt2": {**gpt2, "max_replicas": 1}},
        pipelines={"p": deepcopy(PIPELINE)},
        limits={"max_body_bytes": 100_000},
    )
    env = {"MODELYARD_API_KEYS": f"{KEY},{OTHER_KEY}"}
    env["OTEL_TRACES_SAMPLER"] = "parentbased_always_off"  # Only what a test asks to have traced.
    with (
        Collector() as collector,
        Cluster(config, tmp_path_factory.mktemp("changes"), env | collector.variables) as cluster,
    ):
        cluster.collector = collector
        cluster.http.headers["Authorization"] = f"Bearer {KEY}"
        yield cluster.wait_until_settled()
