"""Starts a server for the length of a `with` block: Modelyard, or a peer."""

import contextlib
import os
import subprocess
import tempfile

import httpx
import psutil

from benchmarks.peers import interpreter, script
from modelyard.serve.haproxy import haproxy_variables
from tests.fixtures.cluster import BIN, Cluster, shipped_args, wait_until

SHIPPED = shipped_args()["models"]
COMMANDS = {"serve run": (BIN / "serve", "run"), "modelyard up": (BIN / "modelyard", "up")}
TAKING_TURNS = "chrt", "--batch", "0"
"""Before a command, it gives Modelyard's scheduling policy."""


@contextlib.contextmanager
def modelyard(config, command="modelyard up", env=None):
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(config, folder, env, COMMANDS[command]) as cluster,
    ):
        yield cluster.wait_until_settled()


@contextlib.contextmanager
def plain_serve(environment, module, body, env=None, haproxy=False):
    """Ready once it answers `body`. With `haproxy`, Serve has Modelyard's settings."""
    config = {"applications": [{"import_path": f"{module}:app"}]}
    command = interpreter(environment).with_name("serve"), "run"
    command = (*TAKING_TURNS, *command) if haproxy else command
    env = {**(env or {}), "PYTHONPATH": str(script(module).parent)}
    if haproxy:
        env |= haproxy_variables(set()) | {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"}
    with tempfile.TemporaryDirectory() as folder, Cluster(config, folder, env, command) as cluster:

        def answers():
            with contextlib.suppress(httpx.TransportError):
                return cluster.http.post("/", json=body).is_success

        try:
            wait_until(answers, 120, module)
        except TimeoutError as error:
            error.add_note(cluster.log[-3000:])
            raise
        yield cluster.url


@contextlib.contextmanager
def program(command, ready_url, env=None):
    def is_ready():
        if process.poll() is not None:
            log.seek(0)
            raise RuntimeError(f"{command[0]} exited:\n{log.read()[-3000:]}")
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(ready_url, trust_env=False).is_success

    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            list(map(str, command)),
            env={**os.environ, **(env or {})},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        try:
            wait_until(is_ready, 180, ready_url)
            yield
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.kill()
            process.wait()
