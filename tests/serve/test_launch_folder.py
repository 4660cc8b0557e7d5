from types import SimpleNamespace

import psutil
import pytest
import ray

from modelyard.config.schema import parse_config
from modelyard.serve.launch_folder import anchor_relative_paths

UPLOAD, ARCHIVE = "gcs://_ray_pkg_0123.zip", "s3://team/models.zip"
UV = "/opt/bin/uv run --python 3.11 python"


def anchored(**keys):
    config = parse_config({"models": {"m": {"type": "mxnet", "source": "models/m", **keys}}})
    return anchor_relative_paths(config).models["m"]


@pytest.mark.parametrize(
    ("environment", "source"),
    [
        ({}, "{here}/models/m"),
        ({"working_dir": UPLOAD, "py_executable": UV}, "/launch/models/m"),
        ({"working_dir": UPLOAD}, "models/m"),
        ({"working_dir": ARCHIVE}, "models/m"),
        ({"working_dir": ARCHIVE, "py_executable": UV}, "models/m"),
    ],
)
def test_a_relative_source_starts_at_the_launch_folder_or_the_users_working_dir(
    tmp_path, monkeypatch, environment, source
):
    raylet = SimpleNamespace(name=lambda: "raylet", cwd=lambda: "/launch")
    context = SimpleNamespace(runtime_env=environment)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
    monkeypatch.setattr(psutil.Process, "parents", lambda process: [raylet])
    assert anchored().source == source.format(here=tmp_path)


@pytest.mark.parametrize(
    ("python", "expected"),
    [("env", "{here}/env"), ("env/bin/python", "{here}/env/bin/python"), ("mxpython", "mxpython")],
)
def test_python_may_be_a_relative_path_or_a_command(tmp_path, monkeypatch, python, expected):
    (tmp_path / "env").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    assert anchored(python=python).python == expected.format(here=tmp_path)


def test_an_unknown_users_home_fails_only_that_models_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    assert anchored(source="~models/m").source == f"{tmp_path}/~models/m"
