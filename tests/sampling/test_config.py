import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.config.pools import parse_pool
from modelyard.config.schema import parse_model
from modelyard.offline.model import choose_model
from modelyard.offline.settings import Settings
from modelyard.serve.launch_folder import anchor_model
from tests.fixtures.cluster import config_with

PROGRAM = "class Model:\n  def __init__(self, folder): pass\n  def predict(self, inputs): pass\n"
STATEFUL = 'MODELYARD = {"stateful": True}\n'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {"m/1": PROGRAM, "m/2": PROGRAM, "s/1": STATEFUL + PROGRAM, "s/2": PROGRAM}
    for folder, text in texts.items():
        Path(folder).mkdir(parents=True)
        Path(folder, "model.py").write_text(text)
    Path("hooks.py").write_text(f"{STATEFUL}def preprocess(inputs): return inputs\n")


def write(**keys):
    models = {"m": {"type": "python", "source": "m", **keys}}
    (path := Path("c.yaml")).write_text(yaml.safe_dump(config_with(models=models)))
    return path


def mistakes(**keys):
    result = CliRunner().invoke(app, ["check", str(write(**keys)), "--json"])
    return [one["message"] for one in json.loads(result.stdout)["mistakes"]]


def test_check_passes_both_keys_and_creates_nothing():
    capture = {"path": "kept/captures", "percent": 0.5, "max_size": "10MB"}
    assert mistakes(shadow={"version": 2, "percent": 10}, capture=capture) == []
    assert not Path("kept").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shadow": {"version": 3}}, "shadow.version: version 3 is not in"),
        ({"shadow": {"percent": 3}}, "shadow.version: is required"),
        ({"shadow": {"version": 2, "percent": 101}}, "less than or equal to 100"),
        ({"shadow": {"version": 2, "precent": 1}}, "did you mean 'percent'"),
        ({"shadow": {"version": 2, "tolerances": {"cosine": 1}}}, "did you mean 'min_cosine'"),
        ({"shadow": {"version": 2}, "versions": [2]}, "none would be live"),
        ({"shadow": {"version": 1}, "source": "m/1"}, "so none is live"),
        ({"shadow": {"version": 2}, "source": "s"}, "stateful model, as version 1"),
        ({"shadow": {"version": 1}, "source": "s"}, "stateful model, as version 1"),
        ({"shadow": {"version": 2}, "hooks": "hooks.py"}, "stateful model, as `hooks`"),
        ({"shadow": {"version": 2}, "type": "mxnet", "handler": True}, "refused for a stateful"),
        ({"capture": True}, "capture: should be an object"),
        ({"capture": {"path": "s3://bucket"}}, "a bucket must be mounted"),
        ({"capture": {"path": "c", "max_size": 100}}, "16KiB or more, with its unit"),
        ({"capture": {"path": "hooks.py/c"}}, "hooks.py is not a folder"),
        ({"capture": {"path": "m/c"}}, "would pass for a model's"),
    ],
)
def test_check_names_the_mistake(keys, message):
    (found,) = mistakes(**keys)
    assert message in found


def test_a_job_runs_the_live_version():
    assert choose_model("m", write(shadow={"version": 2}), Settings(mode="predict")).version == 1


def test_a_relative_capture_path_starts_where_the_command_was_typed():
    capture, path = {"path": "kept", "max_size": "1MB"}, str(Path("kept").absolute())
    model = anchor_model(parse_model({"type": "python", "source": "m", "capture": capture}))
    pool = parse_pool({"source": ".", "each": {"capture": capture}}).with_paths(anchor_model)
    for found in (model.capture, pool.model("m", "python").capture):
        assert (found.path, found.max_size) == (path, 10**6)
