"""What `modelyard up` and `status` say when they cannot start. None of these starts Ray."""

import socket
import sys

import pytest
import yaml
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.cli.up import command
from modelyard.cli.up.address import Address
from modelyard.cli.up.settings import ray_environment
from tests.fixtures.cluster import config_with, free_port
from tests.fixtures.tfhub_server import http_server

INTENT = {"type": "mxnet", "source": "example://banking77"}


def refusal(*arguments, env=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), env=env)
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


@pytest.fixture
def write(tmp_path):
    def write(model=INTENT, **options):
        config = config_with(models={"intent": model})
        config["http_options"]["port"] = free_port()
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config | options))
        return tmp_path / "c.yaml"

    return write


@pytest.fixture
def busy_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_a_busy_port(write, busy_port):
    assert refusal("up", write(http_options={"host": "127.0.0.1", "port": busy_port})) == (
        f"Port {busy_port} is in use: stop the program that has it, or change http_options.port."
    )


def test_a_busy_grpc_port(write, busy_port):
    grpc = {"port": busy_port, "grpc_servicer_functions": ["modelyard.grpc.add_services"]}
    assert refusal("up", write(grpc_options=grpc)).endswith("change grpc_options.port.")


@pytest.mark.parametrize("minors", [(98, 99), (1, 2)])
def test_a_wrong_python(write, monkeypatch, minors):
    monkeypatch.setattr(command, "PYTHON", (3, minors[0]))
    monkeypatch.setattr(command, "NEWEST_PYTHON", (3, minors[1]))
    needs = f"Python 3.{minors[0]} to 3.{minors[1]} and this is 3.{sys.version_info.minor}: "
    assert refusal("up", write()).startswith(f"Modelyard needs {needs}")


def test_a_mistake_in_the_config(write):
    assert "did you mean 'mxnet'?" in refusal("up", write(INTENT | {"type": "mxnt"}))


def test_no_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "modelyard init" in refusal("up")


def test_keys_that_are_set_but_empty(write):
    assert "no key would pass" in refusal("up", write(), env={"MODELYARD_API_KEYS": " "})


def test_status_without_a_cluster():
    assert "Start it with `modelyard up`" in refusal("status", "--url", f"127.0.0.1:{free_port()}")


def test_status_of_something_else():
    with http_server(lambda handler: handler.reply(200, b"<html>")) as server:
        assert "is not Modelyard" in refusal("status", "--url", server.url)


def test_a_config_without_controller_options_gets_the_fast_path_too(monkeypatch):
    variable, address = "RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH", Address("::1", 1, "/", None)
    with ray_environment(address) as environment:
        assert environment[variable] == "modelyard.controller.set_up"
    monkeypatch.setenv(variable, "mine.set_up")
    with ray_environment(address) as environment:
        assert environment[variable] == "mine.set_up"


def test_the_default_proxy_shares_its_port_only_if_it_could_not_bind_otherwise():
    def shares(port):
        with ray_environment(Address("127.0.0.1", port, "/", None), haproxy=False) as environment:
            return environment.get("SERVE_SOCKET_REUSE_PORT_ENABLED") != "0"

    with socket.create_server(("127.0.0.1", 0)) as last_run:
        address = last_run.getsockname()
        with socket.create_connection(address):
            last_run.accept()[0].close()  # The side that closes first lingers.
    assert (shares(free_port()), shares(address[1])) == (False, True)
