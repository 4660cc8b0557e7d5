import json
from types import SimpleNamespace

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from modelyard.cli.compare import command
from tests.compare.graphs import WEIGHTS, write_linear
from tests.compare.hosted import hosted
from tests.fixtures.offline_jobs import write_config, write_records

KEY = "a-key-for-the-cluster-alone"
ROWS = [[1, 2], [3, 1], [0.5, 0], [4, 3]]
PICKY = """
import numpy

MODELYARD = {"inputs": {"x": "float32[?, 2]"}, "stateful": True}

class Model:
    def __init__(self, folder):
        pass

    def predict(self, inputs):
        if (inputs["x"] == 4).any():
            raise ValueError("no fours")
        return {"y": inputs["x"] @ numpy.float32([[1, 0, 2], [0, 1, -1]])}
"""


@pytest.fixture(scope="package")
def url(tmp_path_factory):
    """Each model is `m@1` with one change."""
    folder = tmp_path_factory.mktemp("linear")
    changes = {
        "m/1": {},
        "m/2": {"bias": 1e-6},
        "m/3": {"weights": WEIGHTS + np.array([[0, 0, 0], [0, 0, 0.25]])},
        "renamed": {"output": "z"},
        "double": {"dtype": np.float64},
        "narrow": {"weights": WEIGHTS[:, :1]},
        "root": {"then": "Sqrt"},
        "void": {"bias": np.nan},
        "constant": {"weights": 0 * WEIGHTS, "bias": 1},
    }
    for name, change in changes.items():
        write_linear(folder / name, **change)
    names = {name.partition("/")[0] for name in changes}
    models = {name: {"type": "onnx", "source": str(folder / name), "threads": 1} for name in names}
    models["m"] |= {"versions": "all", "labels": {"stable": 1}}
    models["split"] = models["m"] | {"traffic": {1: 90, 3: 10}}
    models["held"] = models["m"] | {"traffic": {1: 100}}
    models["at"], models["at@1"] = models["renamed"], models["narrow"]
    (folder / "picky.py").write_text(PICKY)
    models["picky"] = {"type": "python", "source": str(folder / "picky.py")}
    with hosted(write_config(folder, **models), KEY) as url:
        yield url


@pytest.fixture
def compare(url, tmp_path):
    """Runs the command on `records`, or on a file. `.json` is its result, if it printed one."""
    app = typer.Typer()
    app.command()(command.compare)

    def compare(a, b, *options, records=ROWS, file=None, as_json=True):
        objects = (one if isinstance(one, dict) else {"inputs": one} for one in records)
        file = file or write_records(tmp_path / "records.jsonl", objects)
        arguments = [a, b, "--input", str(file), *options, *["--json"] * as_json]
        env = {"MODELYARD_URL": url, "MODELYARD_API_KEY": KEY, "NO_PROXY": "*"}
        # There is no TLS here, and reading the certificates takes longer than a comparison.
        env |= {"SSL_CERT_FILE": None, "SSL_CERT_DIR": str(tmp_path)}
        run = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
        printed = as_json and run.stdout
        result = json.loads(run.stdout, parse_constant=pytest.fail) if printed else None
        assert not result or (run.exit_code == 0) == (result["verdict"] == "same")
        return SimpleNamespace(status=run.exit_code, json=result, out=run.stdout, err=run.stderr)

    return compare
