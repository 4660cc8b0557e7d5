import re
import subprocess
import sys
import tomllib

import pytest
import typer
from typer.testing import CliRunner

from modelyard.cli.main import app
from tests.fixtures.isolation import REPOSITORY


def commands(command=None, path=()):
    command = command or typer.main.get_command(app)
    yield " ".join(path)
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))


@pytest.mark.parametrize("name", list(commands()))
def test_each_command_has_an_example_and_is_in_the_manual(name):
    result = CliRunner().invoke(app, [*name.split(), "--help"], env={"COLUMNS": "200"})
    assert re.search(f"Example: .*modelyard {name}", result.stdout)
    assert f"`modelyard {name}" in (REPOSITORY / "docs" / "cli.md").read_text()


@pytest.mark.parametrize(
    ("module", "slow"),
    [
        ("cli.main", {"ray", "tensorflow", "jax", "numpy", "pydantic", "httpx"}),
        ("client", {"ray", "tensorflow", "jax"}),
    ],
)
def test_help_and_the_client_import_nothing_slow(module, slow):
    script = f"import sys, modelyard.{module}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert slow.intersection(imported) == set()


def test_the_version_is_the_projects():
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert CliRunner().invoke(app, ["--version"]).stdout.startswith(f"modelyard {version}, ")
