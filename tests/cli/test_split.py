import pytest
import yaml
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.config.file import ConfigFile
from tests.fixtures.cluster import config_with, shipped_args, shipped_config

BOUND = """\
# Ours.
applications:
  - name: modelyard
    import_path: modelyard.app:build
    args:
      models:
        # For search.
        a: &encoder
          type: bert  # MiniLM
          source: hf://org/name

        "7": {<<: *encoder, min_replicas: 0}  # Rarely used.

      # Short.
      limits: {deadline_seconds: 3}

  - {name: theirs, route_prefix: /theirs, import_path: their.app}
"""
ALONE = """\
# Ours.
applications:
  - name: modelyard
    import_path: modelyard.app:build
    args:
      # Short.
      limits: {deadline_seconds: 3}

  # For search.
  - name: a
    route_prefix: null
    import_path: modelyard.app:model
    args: &encoder
      type: bert  # MiniLM
      source: hf://org/name

  - name: '7'
    route_prefix: null
    import_path: modelyard.app:model
    args: {<<: *encoder, min_replicas: 0}  # Rarely used.

  - {name: theirs, route_prefix: /theirs, import_path: their.app}
"""


@pytest.fixture
def split(tmp_path):
    """Also checks that the result is valid, and means the same."""

    def split(text, **saving):
        before, after = tmp_path / "before.yaml", tmp_path / "after.yaml"
        before.write_text(text, **saving)
        result = CliRunner().invoke(app, ["split", str(before)])
        assert result.exit_code == 0, result.output
        after.write_text(result.stdout)
        assert CliRunner().invoke(app, ["check", str(after)]).exit_code == 0
        assert ConfigFile.read(after).cluster() == ConfigFile.read(before).cluster()
        return result

    return split


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_each_model_moves_with_its_comments(split, encoding, newline):
    result = split(BOUND, encoding=encoding, newline=newline)
    assert (result.stdout, result.stderr) == (ALONE, "")


def test_a_config_that_is_split_already_stays_as_it_is(split):
    assert split(ALONE).stdout == ALONE


@pytest.mark.parametrize("flow", [False, True])
def test_the_shipped_models_in_one_application_become_the_shipped_config(split, flow):
    result = split(
        yaml.safe_dump(config_with(**shipped_args()), default_flow_style=flow, sort_keys=False)
    )
    assert yaml.safe_load(result.stdout) == shipped_config()
    assert ("comments and layout could not be kept" in result.stderr) == flow


def test_an_ingress_with_nothing_but_models_keeps_empty_args(split):
    result = split(BOUND.replace("      # Short.\n      limits: {deadline_seconds: 3}\n", ""))
    assert ("    args: {}\n" in result.stdout, result.stderr) == (True, "")


def test_a_model_takes_its_environment_and_its_overrides_along(split):
    extras = """\
    runtime_env: {env_vars: {HF_TOKEN: x}}
    deployments: [{name: a, max_ongoing_requests: 4}, {name: _ingress, max_ongoing_requests: 9}]
    args:
"""
    ingress, a, seven, _ = yaml.safe_load(split(BOUND.replace("    args:\n", extras)).stdout)[
        "applications"
    ]
    assert a["runtime_env"] == seven["runtime_env"] == {"env_vars": {"HF_TOKEN": "x"}}
    assert a["deployments"] == [{"name": "_model", "max_ongoing_requests": 4}]
    assert ingress["deployments"] == [{"name": "_ingress", "max_ongoing_requests": 9}]


def test_a_model_named_like_an_application_stays_where_it_is(split):
    keys = 'type: t5, source: "hf://org/t5"'
    result = split(BOUND.replace('"7":', "theirs:").replace("<<: *encoder", keys))
    assert list(yaml.safe_load(result.stdout)["applications"][0]["args"]["models"]) == ["theirs"]
    assert "'theirs' stays in `args.models`" in result.stderr


def test_a_mistake_is_named_and_nothing_is_printed(tmp_path):
    (tmp_path / "c.yaml").write_text(BOUND.replace("bert", "bret"))
    result = CliRunner().invoke(app, ["split", str(tmp_path / "c.yaml")])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "c.yaml:9: args.models.a.type: unknown type 'bret'" in result.stderr


def test_a_file_that_ends_in_its_models_needs_no_final_newline(tmp_path):
    def split_of(text):
        (tmp_path / "config.yaml").write_text(text)
        result = CliRunner().invoke(app, ["split", str(tmp_path / "config.yaml")])
        assert result.exit_code == 0, result.output
        return result.stdout

    text = BOUND[: BOUND.index("\n\n      # Short.")]
    assert split_of(text) == split_of(f"{text}\n")
