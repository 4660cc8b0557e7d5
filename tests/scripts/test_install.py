import os
import shutil
import subprocess
import sys
import venv

from tests.fixtures.isolation import REPOSITORY


def test_an_environment_that_a_failed_install_left_without_pip_is_repaired(tmp_path):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(REPOSITORY / "scripts" / "install", tmp_path / "scripts")
    venv.create(tmp_path / ".venv", symlinks=True)
    # With no index the script stops at its first download, which is all that this needs.
    variables = {**os.environ, "PYTHON": sys.executable, "PIP_NO_INDEX": "1"}
    result = subprocess.run([script], env=variables, capture_output=True, text=True, check=False)
    assert "No matching distribution found for uv" in result.stderr
