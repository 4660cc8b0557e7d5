"""The real protocols and gateway, in front of ONNX graphs and of text models that are scripted."""

import json
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import yaml
from onnx import TensorProto, helper
from typer.testing import CliRunner

from modelyard.cli.bench import server_side
from modelyard.cli.main import app
from modelyard.core import calls
from modelyard.core.errors import InferenceFailed, InvalidRequest
from modelyard.core.generation import Piece
from modelyard.core.status import ModelStatus
from modelyard.core.tensors import PackedTensor
from modelyard.protocols.wire.keys import ApiKeys
from tests.fixtures.cluster import config_with
from tests.fixtures.images import onnx_file
from tests.released import without_ray

KEY = "sesame"
SCRIPTED = {
    "encoder": ["embed", "classify", "tag"],
    "reranker": ["rerank"],
    "writer": ["generate", "score", "chat"],
    "short": ["generate"],
}


class Recorded(without_ray.Replica):
    received = []

    def _reply(self, call):
        if not isinstance(call, calls.DescribeCall):
            self.received.append(call)
        return super()._reply(call)


class Scripted:
    """It sleeps until it is called. A text with `refuse` is refused, and `break` ends a stream."""

    def __init__(self, name, config):
        self.name, self.state = name, "sleeping"
        self.runtimes = {}

    def status(self):
        return ModelStatus("bert", self.state, None, [])

    async def answer(self, batch):
        self.state = "ready"
        return [calls.Reply(self._answer(call), call.version or 1) for call in batch]

    def _answer(self, call):
        if isinstance(call, calls.DescribeCall):
            return calls.Description(call.version or 1, [1, 2], SCRIPTED[self.name])
        Recorded.received.append(call)
        if isinstance(call, calls.ScoreCall):
            return [0.0] * len(call.inputs)
        if any("refuse" in text for text in call.texts):
            return InvalidRequest("input: is \x1b[2J<b>refused</b>")
        ones = np.ones((call.rows, 1), np.float32)
        match call:
            case calls.RerankCall():
                return calls.PairScores(PackedTensor.pack(ones[:, 0]), 1)
            case calls.ClassifyCall():
                return calls.Classifications(
                    {1: "a"}, *map(PackedTensor.pack, (ones.astype(int), ones))
                )
            case calls.TagCall():
                return [[]] * call.rows
        return calls.Embeddings(PackedTensor.pack(ones), 1, 1)

    async def stream(self, call):
        (request,) = call.requests
        if self.name == "short" and request.max_tokens > 20:
            raise InvalidRequest("max_tokens: is more than the model's context")
        Recorded.received.append(request)
        yield calls.Completions([Piece("a", (1,))], 1)
        if "break" in str(request.prompt):
            raise InferenceFailed("The engine broke.")
        rest = Piece("b", (1,) * (request.max_tokens - 1), (), "length", 10)
        yield calls.Completions(
            [replace(rest, cached_tokens=8 * ("same" in str(request.prompt)))], 1
        )


def _write_graph(file, inputs, reshape_to=None):
    """Gives each input back. With `reshape_to`, it fails on rows of any other size."""
    nodes, constants = [helper.make_node("Identity", [n], [f"{n}_out"]) for n in inputs], []
    if reshape_to:
        nodes = [helper.make_node("Reshape", ["x", "to"], ["x_out"])]
        constants = [helper.make_tensor("to", TensorProto.INT64, [2], [0, reshape_to])]
    given = [helper.make_tensor_value_info(n, *spec) for n, spec in inputs.items()]
    made = [helper.make_tensor_value_info(f"{n}_out", s[0], None) for n, s in inputs.items()]
    graph = helper.make_graph(nodes, "graph", given, made, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    file.parent.mkdir(parents=True)
    file.write_bytes(model.SerializeToString())


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    mixed = {
        "x": (TensorProto.FLOAT, ["rows", "length"]),
        "ids": (TensorProto.INT64, ["rows", 2]),
        "text": (TensorProto.STRING, ["rows"]),
    }
    _write_graph(folder / "mixed/1/model.onnx", mixed)
    for version in "12":
        _write_graph(
            folder / "split" / version / "model.onnx", {"x": (TensorProto.FLOAT, ["n", 2])}
        )
    _write_graph(folder / "picky/1/model.onnx", {"x": mixed["x"]}, reshape_to=24)
    (folder / "vision").mkdir()
    (folder / "vision/model.onnx").write_bytes(onnx_file())
    (folder / "counter.py").write_text(
        'MODELYARD = {"inputs": {"x": "float32[?]"}, "stateful": True}\n'
        "class Model:\n    def __init__(self, folder): pass\n"
        "    def predict(self, inputs): return inputs\n"
    )
    graphs = ("mixed", "split", "picky", "vision")
    models = {name: {"type": "onnx", "source": str(folder / name)} for name in graphs}
    models["split"] |= {"versions": "all", "labels": {"new": 2}, "traffic": {1: 1, 2: 1}}
    models["vision"]["image"] = True
    models["counter"] = {"type": "python", "source": str(folder / "counter.py")}
    models |= {name: {"type": "llama", "source": str(folder)} for name in SCRIPTED}
    (file := folder / "serve_config.yaml").write_text(yaml.safe_dump(config_with(models=models)))

    def replica(name, config):
        return (Scripted if name in SCRIPTED else Recorded)(name, config)

    patched = mock.patch.multiple(without_ray, Replica=replica, ApiKeys=lambda _: ApiKeys(KEY))
    serving = without_ray.serving(file)
    with patched:
        address = serving.__enter__()
    yield address
    serving.__exit__(None, None, None)


@pytest.fixture
def bench(url, monkeypatch):
    """Gives the result, its JSON, and the calls that reached the model."""
    monkeypatch.setattr(server_side, "SETTLE_SECONDS", 0)
    monkeypatch.setenv("MODELYARD_API_KEY", KEY)

    def run(*arguments, load="--concurrency 2 --requests 6 --warmup 0", as_json=True):
        Recorded.received.clear()
        words = ["bench", "--url", url, *load.split(), *map(str, arguments), *["--json"] * as_json]
        result = CliRunner().invoke(app, words, catch_exceptions=False, env={"COLUMNS": "200"})
        found = json.loads(result.stdout) if as_json and result.stdout else None
        return SimpleNamespace(
            code=result.exit_code,
            out=result.stdout,
            err=result.stderr,
            json=found,
            level=found["levels"][0] if found and found["levels"] else None,
            calls=list(Recorded.received),
        )

    return run
