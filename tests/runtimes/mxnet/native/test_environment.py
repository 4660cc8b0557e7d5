"""Every other test here uses a real install. These install a one-file stand-in, to be quick."""

import hashlib
import subprocess
import sys
import time
import zipfile
from types import SimpleNamespace

import pytest

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import LoadError
from modelyard.runtimes.isolation import environments
from modelyard.runtimes.mxnet.native import environment
from modelyard.runtimes.mxnet.native.environment import find_interpreter
from tests.fixtures.mxnet_models import EXAMPLE

BUILDER = """
import sys, time, types
from modelyard.core.contracts import LoadOptions
from modelyard.runtimes.isolation import environments
from modelyard.runtimes.mxnet.native import environment
environment.REQUIREMENTS, environment.SYSTEM_LIBRARIES = ("--no-index", sys.argv[1]), {}
environment.sys = types.SimpleNamespace(version_info=(3, 11, 0))
if "hang" in sys.argv:
    environments.install = lambda *_: time.sleep(60)
print(environment.find_interpreter(LoadOptions(progress=print)))
"""


def write_wheel(folder, name, files):
    path = folder / f"{name}-1-py3-none-any.whl"
    metadata = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
        for member, text in metadata.items():
            wheel.writestr(f"{name}-1.dist-info/{member}", text)
    return str(path)


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    path = write_wheel(tmp_path, "mxnet", {"mxnet.py": ""})
    monkeypatch.setenv("MODELYARD_CACHE", str(tmp_path))
    monkeypatch.delenv("MODELYARD_MXNET_PYTHON", raising=False)
    monkeypatch.setattr(environment, "REQUIREMENTS", ("--no-index", path))
    monkeypatch.setattr(environment, "SYSTEM_LIBRARIES", {})
    # The stand-in runs on any Python, so no other is looked for.
    monkeypatch.setattr(environment, "sys", SimpleNamespace(version_info=(3, 11, 0)))
    return path


def folders(cache):
    return [path for path in (cache / "environments").glob("*") if path.is_dir()]


def test_it_is_built_once_when_builders_race_after_one_was_killed(wheel, tmp_path):
    command = [sys.executable, "-c", BUILDER, wheel]
    with subprocess.Popen([*command, "hang"]) as doomed:
        while not folders(tmp_path) and doomed.poll() is None:
            time.sleep(0.02)
        racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
        doomed.kill()
    reports = [racer.communicate()[0] for racer in racers]

    assert "".join(reports).count("installing") == 1
    (built,) = folders(tmp_path)
    assert {report.splitlines()[-1] for report in reports} == {str(built / "bin/python")}
    assert find_interpreter(LoadOptions(progress=pytest.fail)) == built / "bin/python"


@pytest.mark.long
def test_pip_is_used_where_uv_fails(wheel, monkeypatch):
    monkeypatch.setattr(environments, "_uv", lambda: ["false"])
    subprocess.run([find_interpreter(LoadOptions()), "-c", "import mxnet"], check=True)


def test_a_failed_install_gives_cause_and_remedy_and_leaves_nothing(wheel, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "REQUIREMENTS", ("--no-index", str(tmp_path / "absent.whl")))
    with pytest.raises(LoadError, match=r"could not be installed.*absent.*MODELYARD_MXNET_PYTHON"):
        find_interpreter(LoadOptions())
    assert not folders(tmp_path)


def test_the_remedy_for_a_full_disk_is_to_free_space(wheel, tmp_path, monkeypatch):
    # Like ensurepip, this installer does not end with the cause.
    installer = ["sh", "-c", 'LC_ALL=C cp "$0" /dev/full; echo It failed. >&2; exit 1', wheel]
    run = environments.run_step
    monkeypatch.setattr(environments, "run_step", lambda command, folder: run(installer, folder))
    with pytest.raises(LoadError, match=r"No space left on device\. Free 1 GB") as refusal:
        find_interpreter(LoadOptions())
    assert "package index" not in str(refusal.value)
    assert not folders(tmp_path)


def test_a_missing_system_library_is_taken_from_a_wheel(wheel, tmp_path, monkeypatch):
    lender = write_wheel(tmp_path, "lender", {"lender.libs/libabsent-0a1b.so.1.0": "code"})
    monkeypatch.setattr(environment, "SYSTEM_LIBRARIES", {"libabsent.so.1": lender})
    search_path = environment.process_variables(find_interpreter(LoadOptions()))["LD_LIBRARY_PATH"]
    assert (tmp_path / search_path.split(":")[0] / "libabsent.so.1").read_text() == "code"


def test_a_prebuilt_environment_is_named_by_folder_or_interpreter(wheel, tmp_path, monkeypatch):
    python = tmp_path / "own/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(sys.executable)
    monkeypatch.setenv("MODELYARD_MXNET_PYTHON", str(tmp_path / "own"))
    assert find_interpreter(LoadOptions()) == python
    assert find_interpreter(LoadOptions(python=str(python))) == python
    with pytest.raises(LoadError, match="absent has no Python"):
        find_interpreter(LoadOptions(python=str(tmp_path / "absent")))
    assert not folders(tmp_path)


def test_an_environment_without_mxnet_is_reported(loaded):
    with pytest.raises(LoadError, match=r"cannot import MXNet.*No module named 'mxnet'"):
        loaded(EXAMPLE, python=sys.executable)


def test_the_folder_has_the_name_that_the_first_release_gave_it(wheel):
    recipe = repr((("--no-index", wheel), [], sys.version, sys.base_prefix))
    name = f"mxnet-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    assert find_interpreter(LoadOptions()).parents[1].name == name


def test_on_a_python_too_new_for_mxnet_uv_is_asked_for_another(wheel, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "sys", SimpleNamespace(version_info=(3, 13, 0)))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setattr(environment, "_PYTHON_VERSIONS", "==3.99")
    with pytest.raises(LoadError, match=r"needs Python ==3.99.*No interpreter.*on the PATH"):
        find_interpreter(LoadOptions())
    assert not folders(tmp_path)

    monkeypatch.setattr(environment, "_PYTHON_VERSIONS", sys.executable)
    python = find_interpreter(LoadOptions())
    assert "uv = " in (python.parents[1] / "pyvenv.cfg").read_text()
    subprocess.run([python, "-c", "import mxnet"], check=True)
