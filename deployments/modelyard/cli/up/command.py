"""Starts the cluster, watches it, and ends it."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from modelyard.cli.check import check_config, config_warnings
from modelyard.cli.status import IN_PROGRESS, with_pools
from modelyard.cli.up import driver, processes
from modelyard.cli.up.address import LOOPBACK, Address
from modelyard.cli.up.report import Report
from modelyard.cli.up.settings import ray_environment
from modelyard.client.connection import Connection
from modelyard.config.file import ConfigFile
from modelyard.core.cache import cache_folder
from modelyard.core.errors import ConfigError, ModelyardError, Unauthorized
from modelyard.protocols.wire.keys import KEYS_VARIABLE, first_key

PYTHON, NEWEST_PYTHON = (3, 11), (3, 13)
DRAIN_SECONDS = driver.DRAIN_SECONDS
_LAST_WORDS_SECONDS = 10
_STARTING_POLL_SECONDS = 0.5
_SERVING_POLL_SECONDS = 3.0
_TICK_SECONDS = 0.1


class Signals:
    """Counts requests to stop. A handler that raised could interrupt the clean-up itself."""

    def __init__(self) -> None:
        self.count = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # `nohup` ignores SIGHUP on purpose.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        self.count += 1

    def sleep(self, seconds: float) -> None:
        deadline, count = time.monotonic() + seconds, self.count
        while self.count == count and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)


def run_cluster(path: Path) -> None:
    """Returns once a signal has ended the cluster. Raises if it cannot start, or dies."""
    _check_python()
    file = ConfigFile.read(path)
    config = check_config(file)
    address = Address.of(file)
    address.check_free()
    key = first_key()
    if key is None and KEYS_VARIABLE in os.environ:
        raise ConfigError(f"{KEYS_VARIABLE} is empty, so no key would pass: fill it or unset it.")
    log = _new_log(address)
    signals = Signals()
    with (
        Report(config) as report,
        Connection(address.url, key, timeout=5, use_proxies=False) as connection,
        ray_environment(address) as environment,
        _serve_run(file, environment, log) as child,
    ):
        report.warn(config_warnings(file))
        report.say(f"Starting Ray. Its log is {log}")
        report.say(f"The console will be at {address.url}/")
        serving = False
        while not signals.count:
            if child.poll() is not None:
                raise ModelyardError(_last_words(log))
            if status := _status(connection):
                models = with_pools(status)
                report.warn(status["warnings"])
                report.show_progress(models)
                if not serving and all(m["state"] not in IN_PROGRESS for m in models.values()):
                    serving = True
                    report.show_address(address.url, models, needs_key=key is not None)
                    _announce_ports(report, address)
            processes.reap_orphans(but=child.pid)
            signals.sleep(_SERVING_POLL_SECONDS if serving else _STARTING_POLL_SECONDS)
        _drain(child, connection, report, signals)


def _check_python() -> None:
    if not PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        versions = PYTHON, NEWEST_PYTHON, sys.version_info
        oldest, newest, found = (".".join(map(str, one[:2])) for one in versions)
        raise ConfigError(
            f"Modelyard needs Python {oldest} to {newest} and this is {found}: "
            f"install it in an environment made with `python{newest} -m venv`."
        )


def _new_log(address: Address) -> Path:
    try:
        log = cache_folder("logs") / f"up-{address.port}.log"
        log.write_bytes(b"")
    except OSError as error:
        raise ConfigError(
            f"Could not write {error.filename} ({error.strerror}): "
            "name a folder that you can write in MODELYARD_CACHE."
        ) from None
    return log


@contextmanager
def _serve_run(
    file: ConfigFile, environment: Mapping[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    processes.adopt_orphans()
    arguments = [str(file.path.absolute()), file.application.get("name", "default")]
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [sys.executable, "-P", "-m", driver.__name__, *arguments],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            # Out of reach of the terminal's Ctrl-C, so that open requests can finish.
            start_new_session=True,
        ) as child,
    ):
        try:
            yield child
        finally:
            processes.end_descendants()


def _status(connection: Connection) -> dict[str, Any]:
    """Nothing, while the ingress does not answer."""
    try:
        status: dict[str, Any] = connection.get("/v1/status").json()
    except Unauthorized:
        raise ConfigError(
            f"The cluster refuses this shell's key: give both the same {KEYS_VARIABLE}."
        ) from None
    except ModelyardError:
        return {}
    return status


def _announce_ports(report: Report, address: Address) -> None:
    asked_for = (address.port, address.grpc_port)
    if ports := [port for port in processes.ports_beyond_loopback() if port not in asked_for]:
        is_private = address.host in (LOOPBACK, "localhost") and address.grpc_port is None
        guard = "" if is_private else ", or is another way to the models, behind the same keys"
        report.say(
            f"Ray also listens beyond loopback, on ports {', '.join(map(str, ports))} and one more "
            f"for each later replica. Each needs Ray's token{guard}.",
            "dim",
        )
    report.say("Ctrl-C stops it.", "dim")


def _drain(
    child: subprocess.Popen[bytes], connection: Connection, report: Report, signals: Signals
) -> None:
    """The child ends once the ingress has refused new requests, and finished the open ones."""
    if signals.count > 1 or child.stdin is None:
        return
    with suppress(BrokenPipeError):
        os.write(child.stdin.fileno(), b".")
    if count := _open_requests(connection):
        report.say(f"Waiting for {count} open request(s). Ctrl-C again stops at once.")
    deadline = time.monotonic() + DRAIN_SECONDS + _LAST_WORDS_SECONDS
    while signals.count == 1 and child.poll() is None and time.monotonic() < deadline:
        signals.sleep(_TICK_SECONDS)


def _open_requests(connection: Connection) -> int:
    with suppress(ModelyardError):
        for family in text_string_to_metric_families(connection.get("/metrics").text):
            if family.name == "modelyard_open_requests":
                return int(sum(sample.value for sample in family.samples))
    return 0


def _last_words(log: Path) -> str:
    with log.open(errors="replace") as lines:
        farewells = [line for line in lines if line.startswith(driver.FAREWELL)]
    cause = farewells[-1].rstrip(".\n") if farewells else f"{driver.FAREWELL}`serve run` died"
    return f"{cause}. See {log}"
