"""What the commands make of a pool's application. tests/changes runs one."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from modelyard import ConfigError
from modelyard.cli.deploy.plan import make_plan, stages
from modelyard.cli.main import app
from modelyard.config.file import ConfigFile
from modelyard.config.pools import parse_pool
from modelyard.offline.model import choose_model
from modelyard.offline.settings import Settings
from tests.fixtures.cluster import config_with

BERT = {"type": "bert", "source": "hf://org/a"}
PIPELINE = {
    "inputs": ["x"],
    "steps": {"s": {"model": "lite", "call": "predict", "args": {"inputs": "${inputs.x}"}}},
    "outputs": {"y": "${s.outputs}"},
}


def with_pool(keys, **args):
    config = config_with(**args)
    pool = {"name": "small", "route_prefix": None, "import_path": "modelyard.app:pool"}
    config["applications"].append(pool | {"args": keys})
    return config


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models/lite/3").mkdir(parents=True)
    (tmp_path / "models/lite/3/m.tflite").touch()

    def run(command, config):
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        return CliRunner().invoke(app, [command, "c.yaml"])

    return run


@pytest.mark.parametrize(
    ("size", "expected"),
    [("2GiB", 2**31), ("1.5 Gi", 3 * 2**29), ("500mb", 500_000_000), (2**21, 2**21)],
)
def test_sizes(size, expected):
    assert parse_pool({"source": "m", "max_memory": size}).max_memory == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "args: needs either `source` or `models`"),
        ({"source": "m", "models": {"a": BERT}}, "needs either"),
        ({"source": "m", "max_memory": 2}, "args.max_memory: should be 1MiB or more"),
        ({"source": "m", "max_memory": "lots"}, "such as 2GiB"),
        ({"source": "m", "max_mem": "1GB"}, "did you mean 'max_memory'"),
        ({"source": "m", "min_replicas": 0}, "args.min_replicas"),
        ({"source": "m", "gpus": 1.5}, "args.gpus: should be a whole number"),
        ({"source": "s3://b/m"}, "should be a folder"),
        ({"source": "m", "each": {"version": "all"}}, "args.each.version: .* 'versions'"),
        ({"models": {"a": {**BERT, "cpus": 1}}}, "args.models.a.cpus: is a key of the whole pool"),
        ({"models": {"a": {"source": "m"}}}, "args.models.a.type: is required"),
        ({"models": {"a": BERT}, "each": {"epoch": 1}}, "each.epoch: does not apply to type bert"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(ConfigError, match=message):
        parse_pool(keys)


def test_check_looks_in_the_folder(run, tmp_path):
    (tmp_path / "models/notes").mkdir()
    result = run("check", with_pool({"source": "models"}, pipelines={"p": PIPELINE}))
    assert result.stdout == "c.yaml is valid. Models: 2 in pool small.\n"
    assert result.stderr.startswith("Warning: small: model 'notes' cannot be served")

    (tmp_path / "models/lite").rename(tmp_path / "models/light")
    result = run("check", with_pool({"source": "models"}, pipelines={"p": PIPELINE}))
    assert "steps.s.model: no pool has a model 'lite' yet; did you mean 'light'?" in result.stderr


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (with_pool({"source": "nowhere"}), "small.args.source: {}/nowhere does not exist"),
        (with_pool({"source": "models/lite/3/m.tflite"}), "is not a folder of models"),
        (with_pool({"source": "models"}, models={"lite": BERT}), "'lite' is given twice; see line"),
        (with_pool({"models": {"a": BERT}}, models={"a": BERT}), "models.a: is given twice"),
        (with_pool({"models": {"a": {**BERT, "source": "no"}}}), "models.a.source: {}/no does not"),
        (with_pool({"models": {"a": BERT}}, pipelines={"p": PIPELINE}), "unknown model 'lite'"),
    ],
)
def test_check_refuses(run, tmp_path, config, message):
    result = run("check", config)
    assert result.exit_code == 1
    assert message.format(tmp_path) in result.stderr


def test_split_leaves_a_pool_whole(run):
    config = with_pool({"models": {"a": BERT}}, models={"b": BERT})
    applications = yaml.safe_load(run("split", config).stdout)["applications"]
    assert [one["name"] for one in applications] == ["modelyard", "b", "small"]
    assert applications[-1] == config["applications"][-1]


def test_kuberay_gives_a_pool_a_pod_with_its_memory(run):
    result = run("kuberay", with_pool({"source": "/models", "max_memory": "20GiB"}))
    assert "small.args.source: '/models' is a local path" in result.stderr
    spec = yaml.safe_load(result.stdout)["spec"]
    assert yaml.safe_load(spec["serveConfigV2"])["applications"][-1]["args"]["cpus"] == 6
    pod = spec["rayClusterConfig"]["workerGroupSpecs"][0]["template"]["spec"]
    assert pod["containers"][0]["resources"]["limits"] == {"cpu": 6, "memory": "24Gi"}


def test_an_offline_job_finds_a_model_in_a_pool(run, tmp_path):
    run("check", with_pool({"source": str(tmp_path / "models")}))
    chosen = choose_model("lite", tmp_path / "c.yaml", Settings(mode="predict"))
    assert (chosen.config.type, chosen.source) == ("tflite", str(tmp_path / "models/lite/3"))


def test_deploy_changes_a_pool_alone_and_removes_it_after_the_pipelines_that_call_it(run, tmp_path):
    running = with_pool({"source": "models"}, pipelines={"p": PIPELINE})
    applications = {
        one["name"]: {"status": "RUNNING", "deployed_app_config": one, "deployments": {}}
        for one in json.loads(json.dumps(running["applications"]))
    }

    def steps(wanted):
        run("check", wanted)
        details = {"applications": applications}
        plan = make_plan(ConfigFile.read(tmp_path / "c.yaml"), details)
        return [stage.steps for stage in stages(plan, details)]

    assert steps(running) == [[]]
    larger = with_pool({"source": "models", "max_memory": "4GiB"}, pipelines={"p": PIPELINE})
    assert steps(larger) == [[("change", "pool:small", "max_memory")]]
    assert steps(config_with()) == [
        [("change", "(ingress)", "pipelines")],
        [("remove", "pool:small", "")],
    ]
