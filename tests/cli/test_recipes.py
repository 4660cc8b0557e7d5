import json
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import yaml
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.runtimes.registry import RUNTIMES, RuntimeEntry
from tests.fixtures.cluster import shipped_config
from tests.fixtures.recipes import applications, blocks, pipelines


def test_the_recipes_config_is_valid_and_their_runtime_runs(tmp_path, monkeypatch):
    *_, runtime, registration = blocks("python")
    module, entries = ModuleType("modelyard.runtimes.linear"), {}
    exec(runtime, vars(module))
    exec(registration, {"RUNTIMES": entries, "RuntimeEntry": RuntimeEntry})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(RUNTIMES, "linear", entries["linear"])

    monkeypatch.chdir(tmp_path)
    for name in ("mnist", "lite", "linear"):
        Path("models", name).mkdir(parents=True)
    np.save("models/linear/weights.npy", [[1], [10]])
    config = shipped_config()
    config["applications"][0]["args"]["pipelines"] |= pipelines()
    config["applications"] += applications().values()
    Path("serve_config.yaml").write_text(yaml.safe_dump(config))
    assert CliRunner().invoke(app, "check").exit_code == 0

    Path("rows.jsonl").write_text('{"inputs": [1, 2]}\n{"inputs": [3, 4]}\n{"inputs": [5]}\n')
    job = "--model linear --mode predict --input rows.jsonl --output-dir out --workers 0"
    result = CliRunner().invoke(app, f"infer {job} --json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["records"], summary["errors"]) == (3, 3, 1)
    records = map(json.loads, Path(summary["output"]).read_text().splitlines())
    assert [record.get("prediction") for record in records] == [[21], [43], None]
