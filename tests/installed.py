"""Checks a plain install outside the checkout: `python -m tests.installed VENV`.

`.ci/check-install` makes the environment and runs this.
"""

import ast
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.fixtures.cluster import Cluster, models_of, wait_until
from tests.fixtures.isolation import REPOSITORY, isolate_process

SOURCE = REPOSITORY / "deployments" / "modelyard"
# Imported only by the child process, which has an environment of its own.
INSTALLED_ELSEWHERE = {"mxnet", "mms", "sagemaker_inference", "sagemaker_mxnet_serving_container"}


def files_in(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths if path.is_file()}


def imported_packages(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def check_complete(venv):
    (package,) = venv.glob("lib/*/site-packages/modelyard")
    missing = files_in(SOURCE) - files_in(package)
    assert not missing, f"The install lacks these files: {missing}"

    needed = set(imported_packages(package)) - INSTALLED_ELSEWHERE
    script = (
        "import importlib.util as u, sys; print(*(n for n in sys.argv[1:] if not u.find_spec(n)))"
    )
    absent = subprocess.check_output([venv / "bin/python", "-I", "-c", script, *needed], text=True)
    assert not absent.split(), f"These are imported, but are not dependencies: {absent}"


def check_serves(venv, folder):
    modelyard = venv / "bin" / "modelyard"
    subprocess.run([modelyard, "init"], cwd=folder, check=True)
    config = yaml.safe_load((folder / "serve_config.yaml").read_text())
    # MXNet's model is the one that comes from the wheel. The others stay asleep, to save time.
    for name, model in models_of(config).items():
        model["min_replicas"] = int(name == "intent")

    with Cluster(config, folder, command=(modelyard, "up")) as cluster:
        cluster.wait_until_settled()
        answer = cluster.post("/v1/classify", model="intent", input="My new card has not arrived")
        assert answer["results"][0][0]["label"] == "card_arrival"
        assert "<title>" in cluster.http.get("/").raise_for_status().text
        wait_until(lambda: "Ctrl-C" in cluster.log)
        print(cluster.log)


if __name__ == "__main__":
    isolate_process()
    os.environ.pop("PYTHONPATH", None)
    check_complete(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as empty:
        check_serves(Path(sys.argv[1]), Path(empty))
