"""Runs docs/guides/switching.md: each command as it is written, and each edit of the config.

The suite has no time for another Ray, so `up` and `deploy` serve the config from this process.
With MODELYARD_GUIDE_ON_RAY=1 they are the real commands too.
"""

import json
import os
import re
import shlex
import shutil
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import onnxruntime
import pytest
import yaml
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.hosting.shadow import pressure
from tests.compare.graphs import write_linear
from tests.compare.hosted import hosted
from tests.compare.peers import peer, triton
from tests.fixtures.cluster import BIN, Cluster, wait_until
from tests.fixtures.isolation import REPOSITORY
from tests.fixtures.offline_jobs import write_records

GUIDE = (REPOSITORY / "docs/guides/switching.md").read_text()
CONFIG = Path("serve_config.yaml")


class InProcess(ExitStack):
    def up(self):
        self.close()
        self.url = self.enter_context(hosted(CONFIG))

    deploy = up


class OnRay(ExitStack):
    def up(self):
        config, command = yaml.safe_load(CONFIG.read_text()), (BIN / "modelyard", "up")
        self._cluster = self.enter_context(Cluster(config, Path.cwd(), command=command))
        self.url = self._cluster.wait_until_settled().url

    def deploy(self):
        self._cluster.config = yaml.safe_load(CONFIG.read_text())
        run = self._cluster.deploy()
        assert run.returncode == 0, run.stdout + run.stderr


class Reader:
    """Follows the guide, a section at a time."""

    def __init__(self, cluster, old_url, http):
        self.cluster, self._old_url, self._http = cluster, old_url, http
        self.sections = GUIDE.split("\n## ")[1:]

    def follow(self):
        """What each command of the next section printed."""
        printed = []
        for kind, block in re.findall(r"```(\w*)\n(.*?)```", self.sections.pop(0), re.DOTALL):
            if kind == "yaml":
                self._edit(yaml.safe_load(block))
            elif kind == "sh":
                printed += map(self.run, re.split(r"\n| && ", block.strip()))
        return printed

    def run(self, command):
        match shlex.split(command.replace("http://old-server:8000", self._old_url)):
            case ["modelyard", "up" | "deploy" as name]:
                return getattr(self.cluster, name)()
            case ["modelyard", *arguments]:
                env = {"MODELYARD_URL": getattr(self.cluster, "url", None)}
                run = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
                assert run.exit_code == 0, run.output
                return run.stdout
            case ["cp", "-r", source, target]:
                wait_until(lambda: any(file.stat().st_size for file in Path(source).iterdir()))
                return shutil.copytree(source, target)
            case ["curl", url, "-d", body]:
                url = url.replace("localhost:8000", self.cluster.url)
                return self._http.post(url, content=body).raise_for_status().json()
        raise AssertionError(f"The guide has a command that this test cannot run: {command}")

    def traffic(self, requests):
        """How many of the guide's own request each version answered."""
        (curl,) = re.findall("^curl .*", GUIDE, re.MULTILINE)
        return Counter(self.run(curl)["model_version"] for _ in range(requests))

    def _edit(self, change):
        config = yaml.safe_load(CONFIG.read_text())
        if isinstance(change, list):
            config["applications"] = [config["applications"][0] | {"args": {}}, *change]
        else:
            keys = config["applications"][1]["args"]
            keys.pop("shadow", None)
            keys |= change
        CONFIG.write_text(yaml.safe_dump(config))


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "*")
    # A shadow gives way on a busy machine, as this one is under other tests.
    monkeypatch.setattr(pressure, "idle_cores", lambda: lambda: 1)
    old = onnxruntime.InferenceSession(write_linear(Path("models/ranker/1")) / "model.onnx")
    Path("models/ranker/config.pbtxt").write_text('backend: "onnxruntime"\nmax_batch_size: 8\n')
    write_linear(Path("candidate"), bias=1e-6)
    rows = np.random.RandomState(0).normal(size=(10, 2)).tolist()
    write_records(Path("requests.jsonl"), ({"inputs": row} for row in rows))
    with (
        peer(triton(lambda x: old.run(None, {"x": x})[0], name="ranker")) as server,
        OnRay() if os.environ.get("MODELYARD_GUIDE_ON_RAY") else InProcess() as cluster,
        httpx.Client(trust_env=False, timeout=60) as http,
    ):
        yield Reader(cluster, server.url, http)


def test_the_guide_takes_a_model_from_its_old_server_to_all_traffic(reader):
    inspected, *_ = reader.follow()
    assert "x: float32[?, 2]" in inspected

    compared, answer = reader.follow()
    assert compared.endswith("Same: 10 of 10 records are within the tolerances.\n")
    assert "Same: 10 of 10" in Path("old.html").read_text()
    assert answer["outputs"][0]["data"] == [0.5, 2, -1]
    assert reader.traffic(80).keys() == {"1"}

    *_, compared, _ = reader.follow()
    assert re.search(r"ranker@2(.|\n)*Same: ", compared)

    def has_shadowed():
        assert reader.traffic(20).keys() == {"1"}
        return json.loads(reader.run("modelyard status --json"))["models"]["ranker"]["shadow"][
            "compared"
        ]

    wait_until(has_shadowed, 60)
    shown = re.search(r"^ranker: version.* of (?=\d)", GUIDE, re.MULTILINE)[0]
    assert shown in reader.run("modelyard status")

    reader.follow()
    shares = reader.traffic(150)
    assert 0 < shares["2"] < 50
    assert shares["1"] == 150 - shares["2"]

    *_, status = reader.follow()
    assert re.search(r"ranker +onnx +ready +1/1 +2 ", status)
    assert (reader.traffic(40).keys(), reader.sections) == ({"2"}, [])
