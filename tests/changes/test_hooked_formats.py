"""A Keras model, a faulty retraining and an ONNX export, all behind the same hooks."""

import json
import subprocess
from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

from tests.changes.conftest import KEY
from tests.fixtures.cluster import BIN, model_application, wait_until

WEIGHTS = np.float32([[0.5], [-0.25]])
PRICES = [[3.0, 0.0], [8.0, 15.0], [99.0, 3.0]]
EXPECTED = [[(a + 1) ** 0.5 / (b + 1) ** 0.25 - 1] for a, b in PRICES]
HOOKS = """
import numpy as np
def preprocess(inputs): return {"x": np.log1p(inputs["prices"])}
def postprocess(outputs): return {"price": np.expm1(*outputs.values())}
"""


def write_keras(folder, weights):
    import keras

    model = keras.Sequential([keras.Input([2], name="x"), keras.layers.Dense(1, use_bias=False)])
    model.set_weights([weights])
    folder.mkdir(parents=True)
    model.save(folder / "model.keras")


def write_onnx(file):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 2])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", 1])
    nodes, weights = [helper.make_node("MatMul", "xw", "y")], numpy_helper.from_array(WEIGHTS, "w")
    graph = helper.make_graph(nodes, "prices", [x], [y], [weights])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), file)


@pytest.fixture(scope="module")
def served(cluster):
    folder = cluster.folder
    write_keras(folder / "prices" / "1", WEIGHTS)
    write_keras(folder / "prices" / "2", WEIGHTS * np.float32([[1], [2]]))
    write_onnx(folder / "prices.onnx")
    (folder / "hooks.py").write_text(HOOKS)
    records = (json.dumps({"inputs": {"prices": row}}) for row in PRICES)
    (folder / "prices.jsonl").write_text("\n".join(records))
    shadow = {"version": 2, "percent": 100}
    models = {
        "prices": {"type": "tensorflow", "source": "prices", "shadow": shadow},
        "exported": {"type": "onnx", "source": "prices.onnx"},
    }
    before = cluster.config["applications"]
    cluster.config["applications"] = before + [
        model_application(name, keys | {"hooks": "hooks.py", "max_replicas": 1})
        for name, keys in models.items()
    ]
    try:
        deployed = cluster.deploy()
        assert deployed.returncode == 0, deployed.stdout + deployed.stderr
        yield cluster
    finally:
        cluster.config["applications"] = before
        cluster.serve("deploy", "serve_config.yaml")
        wait_until(lambda: not models.keys() & {*cluster.applications(), *cluster.status()})


def test_both_formats_answer_through_the_hooks_and_the_shadow_finds_the_fault(served):
    def shadow_once_it_has(count):
        shadow = served.status()["prices"]["shadow"]
        return shadow["compared"] == count and shadow

    for sent, (row, expected) in enumerate(zip(PRICES, EXPECTED, strict=True), 1):
        for model in ("prices", "exported"):
            answer = served.post(f"/v1/models/{model}:predict", instances=[{"prices": row}])
            np.testing.assert_allclose(answer["predictions"], [expected], rtol=1e-5)
        shadow = wait_until(partial(shadow_once_it_has, sent))
    # The first row gives the changed weight nothing to multiply.
    assert (shadow["agreed"], shadow["differed"], shadow["failed"]) == (1, 2, 0)


@pytest.mark.parametrize(
    ("other", "code", "verdict"),
    [("exported", 0, "Same: 3 of 3"), ("prices@2", 1, "2 of 3 records differ")],
)
def test_compare_passes_the_export_and_fails_the_retraining(served, other, code, verdict):
    done = subprocess.run(
        [BIN / "modelyard", "compare", "prices@1", other, "--input", "prices.jsonl"],
        cwd=served.folder,
        env=served.env | {"MODELYARD_URL": served.url, "MODELYARD_API_KEY": KEY},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, verdict in done.stdout) == (code, True), done.stdout + done.stderr
