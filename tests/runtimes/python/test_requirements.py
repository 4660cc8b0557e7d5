"""Environments of a model's own. They are really built, and NumPy comes from the package index."""

import importlib.util
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from modelyard.core.contracts import ignore_progress
from modelyard.core.errors import LoadError
from modelyard.runtimes.isolation.environments import Recipe, build_environment


@pytest.fixture
def requirement(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELYARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    path, info = tmp_path / "only_theirs-1.0-py3-none-any.whl", "only_theirs-1.0.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("only_theirs.py", "FACTOR = 7")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: only-theirs\nVersion: 1.0")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    return f"only-theirs @ {path.as_uri()}"


def test_the_code_has_its_packages_and_none_of_ours(
    requirement, write_model, write, load, tmp_path
):
    file = write_model(
        "return {'y': x * only_theirs.FACTOR, 'sees_ours': bool(find_spec('pydantic'))}",
        top="import only_theirs\nfrom importlib.util import find_spec",
    )
    write("hooks.py", "import only_theirs as o\npreprocess = lambda i: {'x': i['x'] + o.FACTOR}")
    answer = load(file, requirements=[requirement], hooks="hooks.py")(x=np.int64([1]))
    assert (answer["y"], answer["sees_ours"]) == (56, False)
    assert importlib.util.find_spec("only_theirs") is None
    (built,) = tmp_path.glob("cache/environments/python-*/")
    assert load(file, python=str(built))(x=np.int64([1]))["y"] == 7


def test_an_environment_can_have_another_interpreter(requirement, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.base_prefix, "bin")), prepend=os.pathsep)

    def build(name, versions):
        recipe = Recipe(name, "It", [requirement], "name one.", other_python=versions)
        return build_environment(recipe, ignore_progress)

    minor = sys.version_info.minor
    python = build("found", f"==3.{minor}.*")
    assert (python.parents[1] / f"lib/python3.{minor}/site-packages/only_theirs.py").is_file()
    with pytest.raises(LoadError, match=r"needs Python >=3\.99.*on the PATH"):
        build("absent", ">=3.99")
