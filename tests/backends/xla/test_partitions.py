"""Virtual devices can be made only before JAX starts, so the models run in a new process."""

import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import jax
import numpy as np
import pytest

from modelyard.backends.xla.device import Placement, place
from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import LoadError
from modelyard.core.generation import GenerationRequest as Request
from modelyard.core.tensors import string_tensor
from modelyard.models.operations import Linear
from modelyard.runtimes.registry import RUNTIMES
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.completions import complete
from tests.fixtures.gpt2 import write_tiny_gpt2
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.t5 import write_tiny_t5
from tests.fixtures.tiny_bert import write_tiny_bert

TEXTS = ["the cat sat", "a"]


def expected(model):
    return json.loads((REPOSITORY / f"tests/expected/{model}.json").read_text())


def load(kind, folder, partitions):
    vocabulary = folder / "spiece.model" if kind == "t5" else None
    options = LoadOptions(2, "float32", partitions=partitions, vocabulary=vocabulary)
    return RUNTIMES[kind].load(folder, options)


def embed(runtime):
    return runtime.predict("serving_default", {"text": string_tensor(TEXTS)})["embeddings"].tolist()


def shares(weights):
    """How much of each matrix each device holds."""
    layers = jax.tree.leaves(weights, is_leaf=lambda node: isinstance(node, Linear))
    matrices = [layer.weight for layer in layers if isinstance(layer, Linear)]
    return [[shard.data.size / w.size for shard in w.addressable_shards] for w in matrices]


def run_partitioned(root):
    found = {}
    for kind in ("t5", "gpt2"):
        # Both warm up through the same code, and T5 has many more shapes.
        with compiling_on_demand() if kind == "t5" else nullcontext():
            runtime, stored = load(kind, root / kind, 2), expected(kind)
        requests = [
            Request(case["prompt"], 0, stored["new_tokens"], 0, logprobs=0, num_beams=beams)
            for beams in (1, 2)
            for case in stored["tiny"]
        ]
        results = complete(runtime, *requests)
        found[kind] = {
            "ids": [result.token_ids for result in results],
            "logprobs": [entry.logprob for entry in results[0].logprobs],
            "shares": shares(runtime._model.backend.model),
            "device": runtime.device,
        }
        runtime.close()
    bert = load("bert", root / "bert", 2)
    found["bert"] = {
        "vectors": embed(bert),
        "shares": shares(bert._encoder.backend.weights),
        "device": bert.device,
    }
    (root / "found.json").write_text(json.dumps(found))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("partitions")
    for kind, write in [
        ("t5", write_tiny_t5),
        ("gpt2", write_tiny_gpt2),
        ("bert", write_tiny_bert),
    ]:
        (root / kind).mkdir()
        write(root / kind)
    return root


@pytest.fixture(scope="module")
def found(root):
    command = [sys.executable, "-m", "tests.backends.xla.test_partitions", root]
    subprocess.run(command, cwd=REPOSITORY, check=True, timeout=300)
    return json.loads((root / "found.json").read_text())


@pytest.mark.parametrize("kind", ["t5", "gpt2", "bert"])
def test_each_device_holds_half_of_every_matrix(found, kind):
    assert found[kind]["device"] == "cpu, 2 partitions"
    assert {tuple(matrix) for matrix in found[kind]["shares"]} == {(0.5, 0.5)}


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_a_partitioned_language_model_equals_transformers(found, kind):
    cases, logprobs = expected(kind)["tiny"], found[kind]["logprobs"]
    assert found[kind]["ids"][: len(cases)] == [case["ids"] for case in cases]
    assert logprobs == pytest.approx(cases[0]["logprobs"][-len(logprobs) :], abs=1e-3)


def test_partitioned_beam_search_equals_transformers(found):
    cases = expected("t5")["tiny"]
    assert found["t5"]["ids"][len(cases) :] == [case["beams"][0]["ids"] for case in cases]


def test_a_partitioned_encoder_equals_a_whole_one(found, root):
    with compiling_on_demand():
        whole = embed(load("bert", root / "bert", 1))
    np.testing.assert_allclose(found["bert"]["vectors"], whole, atol=1e-5)


def test_partitions_that_cannot_be_had_are_refused():
    cpu = jax.devices("cpu")[0]
    with pytest.raises(LoadError, match=r"partitions is 64.*JAX_NUM_CPU_DEVICES=64"):
        place(LoadOptions(partitions=64))
    with pytest.raises(LoadError, match="cannot be split into 3 partitions"):
        Placement((cpu,) * 3, np.float32).put(np.zeros((4, 8)))


if __name__ == "__main__":
    run_partitioned(Path(sys.argv[1]))
