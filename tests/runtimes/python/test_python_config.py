"""Code runs only where a config names it. `check` and `inspect` read it."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.config.pools import parse_pool
from modelyard.config.schema import parse_model
from modelyard.core.errors import ConfigError, LoadError
from modelyard.serve.launch_folder import anchor_model
from tests.fixtures.cluster import config_with
from tests.fixtures.offline_jobs import write_config
from tests.fixtures.tflite_models import half_plus_two_tflite

LEAVES_A_MARK = "open('ran', 'w')\n"
PREDICT = "class Model:\n  def predict(self, inputs): ...\n"


def check(**keys):
    write_config(Path(), m={"type": "python", "source": "m"} | keys)
    result = CliRunner().invoke(app, ["check"])
    return result.exit_code, result.output


def test_check_and_inspect_run_nothing(write):
    declared = "MODELYARD = {'inputs': {'x': 'int32[?, 2]'}}\n"
    write("m/1/model.py", LEAVES_A_MARK + declared + PREDICT)
    write("hooks.py", LEAVES_A_MARK + "def preprocess(inputs): ...")
    assert check(hooks="hooks.py", requirements=["absent-package"])[0] == 0
    report = json.loads(CliRunner().invoke(app, ["inspect", "--json", "m"]).stdout)
    assert (report["type"], report["versions"]) == ("python", [1])
    assert report["request"]["body"] == {"inputs": {"x": [[1, 1]]}}
    write("plain.py", LEAVES_A_MARK + PREDICT)
    assert "declares no inputs" in CliRunner().invoke(app, ["inspect", "plain.py"]).stdout
    assert not Path("ran").exists()


def test_code_beside_another_types_model_is_not_run(write, load):
    for name in ("model.py", "hooks.py", "sitecustomize.py", "numpy.py"):
        write(f"m/{name}", LEAVES_A_MARK + PREDICT + "def preprocess(inputs): ...")
    (file,) = half_plus_two_tflite().glob("*.tflite")
    Path("m/m.tflite").write_bytes(file.read_bytes())
    write("ours/hooks.py", "def preprocess(inputs): return inputs")
    for keys in ({}, {"hooks": "ours/hooks.py"}):
        assert load("m", "tflite", **keys)(x=np.float32([[2]]))["y"] == 3
    assert not Path("ran").exists()


def test_a_pool_takes_a_subfolder_for_a_program_only_when_told(write):
    write("pool/m/model.py", PREDICT)
    with pytest.raises(LoadError, match="code runs only where the config names it"):
        parse_pool({"source": "pool"}).type_of("m")
    assert parse_pool({"source": "pool", "each": {"type": "python"}}).type_of("m") == "python"


@pytest.mark.parametrize(
    ("model", "hooks", "words"),
    [
        ("def f(:", None, "is not valid Python"),
        ("class Net: ...", None, "has no class Model"),
        ("class Model:\n  def run(self): ...", None, "has no method predict"),
        ("MODELYARD = dict(a=1)\n" + PREDICT, None, "no names or calls"),
        ("MODELYARD = {'inputs': {'x': 'float'}}\n" + PREDICT, None, "should describe 'x'"),
        (PREDICT, "x = 1", "neither preprocess nor postprocess"),
        (PREDICT, "def preprocess(i): ...\ndef post_process(o): ...", "but no postprocess"),
    ],
)
def test_check_finds_faults_in_the_code(write, model, hooks, words):
    write("m/model.py", model)
    status, output = check(**({"hooks": write("hooks.py", hooks).name} if hooks else {}))
    assert status == 1
    assert words in output
    assert ("m.hooks" if hooks else "m.source") in output


def test_check_finds_that_a_pools_hooks_are_missing(write):
    write("pool/m/model.py", PREDICT)
    config, args = config_with(), {"source": "pool", "each": {"type": "python", "hooks": "no.py"}}
    pool = {"name": "p", "route_prefix": None, "import_path": "modelyard.app:pool", "args": args}
    config["applications"].append(pool)
    write("serve_config.yaml", yaml.safe_dump(config))
    output = CliRunner().invoke(app, ["check"]).output
    assert f"p.args.each.hooks: {Path.cwd()}/no.py does not exist" in output


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"type": "gpt2", "hooks": "h.py"}, "hooks: does not apply to type gpt2"),
        ({"type": "mxnet", "hooks": "h.py", "handler": True}, "does not apply with `handler`"),
        ({"type": "onnx", "requirements": ["scipy"]}, "to type onnx without `hooks`"),
        ({"requirements": ["scipy"], "python": "env"}, "cannot go with `python`"),
        ({"requirements": "requirements.txt"}, "should be a list of packages"),
        ({"requirements": ["requirements.txt"]}, "is a file's name"),
        ({"requirements": ["--index-url=http://127.0.0.1:9"]}, "a package as pip names it"),
    ],
)
def test_keys_that_would_do_nothing_or_harm_are_refused(keys, words):
    with pytest.raises(ConfigError, match=words):
        parse_model({"type": "python", "source": "m"} | keys)


def test_relative_hooks_are_found_from_the_launch_folder(write):
    keys = {"type": "onnx", "source": "hf://org/name"}
    assert anchor_model(parse_model(keys | {"hooks": "h.py"})).hooks == str(Path.cwd() / "h.py")
    url = "https://models.example/h.py"
    assert anchor_model(parse_model(keys | {"hooks": url})).hooks == url
