"""What `modelyard deploy` plans and refuses. tests/changes runs it on a cluster."""

import json
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from modelyard.cli.deploy.outcomes import ingress_outcome
from modelyard.cli.deploy.plan import make_plan, stages
from modelyard.cli.main import app
from modelyard.config.file import ConfigFile
from modelyard.serve.deployments import Deployed, ServeReplica
from tests.fixtures.cluster import config_of_applications, config_with, free_port
from tests.fixtures.tfhub_server import http_server

A = {"type": "bert", "source": "hf://org/a", "traffic": {1: 100}}
B = {"type": "bert", "source": "hf://org/b"}


def details_of(config, head="here"):
    applications = {
        one["name"]: {"status": "RUNNING", "deployed_app_config": one, "deployments": {}}
        for one in config["applications"]
    }
    running = {"http_options": config["http_options"], "controller_info": {"node_id": head}}
    return json.dumps({"applications": applications, **running}).encode()


@pytest.fixture
def deploy(tmp_path):
    def deploy(config, status=200, answer=b""):
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        with http_server(lambda handler: handler.reply(status, answer)) as dashboard:
            arguments = ["deploy", str(tmp_path / "c.yaml"), "--address", dashboard.url]
            return CliRunner().invoke(app, [*arguments, "--dry-run"])

    return deploy


@pytest.mark.parametrize(
    ("running", "wanted", "plan"),
    [
        (config_of_applications({"a": A}), config_of_applications({"a": A}), ["Nothing changes."]),
        (
            config_of_applications({"a": A, "b": B}),
            config_of_applications({"a": {**A, "source": "https://me:secret@host/a"}, "c": B}),
            ["change   a: source", "add      c", "remove   b"],
        ),
        (
            config_of_applications({"a": A}),
            config_of_applications({"a": A}, limits={"max_rows": 5}),
            ["change   (ingress): limits"],
        ),
        (
            config_with(models={"a": A, "b": B}),
            config_with(models={"a": A, "b": {**B, "min_replicas": 2}}),
            [
                "restart  (ingress): models share its application",
                "restart  a: it shares the ingress's application",
                "change   b: min_replicas",
            ],
        ),
        (
            config_with(models={"a": A}),
            config_of_applications({"a": A}),
            [
                "restart  (ingress): models share its application",
                "change   a: it moves to another application, so it stops and loads anew",
            ],
        ),
    ],
)
def test_the_plan_names_all_that_will_restart_and_nothing_else(deploy, running, wanted, plan):
    result = deploy(wanted, answer=details_of(running))
    assert (result.exit_code, result.stdout.splitlines(), result.stderr) == (0, plan, "")


def test_another_teams_application_that_would_go_is_shown(deploy):
    running, wanted = config_with(models={"a": A}), config_with(models={"a": A})
    running["applications"].append({"name": "theirs", "import_path": "their.app"})
    assert deploy(wanted, answer=details_of(running)).stdout == "remove   (theirs)\n"


def test_an_option_that_a_running_serve_ignores_is_warned_of(deploy):
    running = config_with(models={"a": A})
    wanted = {**running, "http_options": {"host": "127.0.0.1", "port": 9000}}
    assert "http_options.port stays as it was" in deploy(wanted, answer=details_of(running)).stderr


def test_a_first_autoscaling_override_restarts_the_whole_application(deploy):
    running, wanted = config_with(models={"a": A, "b": B}), config_with(models={"a": A, "b": B})
    override = {"name": "a", "autoscaling_config": {"max_replicas": 2}}
    wanted["applications"][0]["deployments"] = [override]
    assert "restart  b:" in deploy(wanted, answer=details_of(running)).stdout


def test_a_model_that_a_running_pipeline_calls_is_removed_last(tmp_path):
    def calling(model):
        steps = {"s": {"model": model, "call": "embed", "args": {"input": "${inputs.t}"}}}
        return {"p": {"inputs": ["t"], "steps": steps, "outputs": {"o": "${s.embedding}"}}}

    running = config_of_applications({"a": A, "unused": A}, pipelines=calling("a"))
    wanted = config_of_applications({"b": B}, pipelines=calling("b"))
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(wanted))
    details = json.loads(details_of(running))
    first, last = stages(make_plan(ConfigFile.read(tmp_path / "c.yaml"), details), details)
    assert [one["name"] for one in first.config["applications"]] == ["modelyard", "b", "a"]
    assert [one["name"] for one in last.config["applications"]] == ["modelyard", "b"]
    assert [step[:2] for step in last.steps] == [("remove", "a")]


@pytest.fixture
def raylet():
    command = sys.executable, "-c", "import sys; print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "--node_id=here"], **pipes) as process:
        process.stdout.readline()
        yield


@pytest.mark.usefixtures("raylet")
def test_a_path_is_looked_for_only_if_a_model_on_this_machine_is_to_load_it(deploy, tmp_path):
    running, missing = config_of_applications({"a": A}), {**B, "source": "/no/such/model"}
    wanted = config_of_applications({"a": A, "b": missing})
    result = deploy(wanted, answer=details_of(running))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "b.args.source: /no/such/model does not exist" in result.stderr
    assert deploy(wanted, answer=details_of(running, head="elsewhere")).exit_code == 0
    assert deploy(wanted, answer=details_of(wanted)).exit_code == 0
    (tmp_path / "beside").mkdir()
    wanted = config_of_applications({"a": A, "b": {**B, "source": "beside"}})
    assert deploy(wanted, answer=details_of(running)).exit_code == 0


@pytest.mark.parametrize(
    ("status", "answer", "message"),
    [
        (200, b"<html>", "is not Ray's dashboard"),
        (404, b"{}", "is not Ray's dashboard"),
        (401, b"", "put the cluster's token in RAY_AUTH_TOKEN"),
    ],
)
def test_a_wrong_address_or_token_gets_one_sentence(deploy, status, answer, message):
    result = deploy(config_with(models={"a": A}), status, answer)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, message in line) == (1, True)


def test_without_a_cluster(tmp_path):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config_with(models={"a": A})))
    arguments = ["deploy", str(tmp_path / "c.yaml"), "--address", f"127.0.0.1:{free_port()}"]
    result = CliRunner().invoke(app, arguments)
    assert (result.exit_code, "Start the cluster, or pass --address" in result.stderr) == (1, True)


@pytest.mark.parametrize(("is_current", "state"), [(False, "open"), (True, "done")])
def test_the_ingress_is_not_replaced_until_its_old_replica_has_gone(is_current, state):
    replicas = {
        "new": ServeReplica("RUNNING", "node", True),
        "leaving": ServeReplica("STOPPING", "node", is_current),
    }
    assert ingress_outcome(Deployed("modelyard", "_ingress", None, "2", replicas)).state == state
