"""Starts, talks to and restarts a Python script whose main loop is `wire.answer_calls`."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelyard.core.errors import (
    DeadlineExceeded,
    InferenceFailed,
    InvalidRequest,
    LoadError,
    ModelUnavailable,
    crash,
)
from modelyard.core.tensors import Tensor
from modelyard.runtimes.isolation import wire

# Less than a pool allows a load, since it then ends the worker that its other models share.
LEAST_START_SECONDS = 600.0


@dataclass(frozen=True)
class StartStep:
    """A message that each new process gets, and the `LoadError`'s words if it fails."""

    message: Mapping[str, Any]
    failure: str
    remedy: str


@dataclass(frozen=True)
class Launch:
    name: str
    """Begins a sentence: `MXNet's process`."""
    python: Path
    script: Path
    variables: Mapping[str, str]
    """All of its environment variables, but for the thread counts."""
    steps: Sequence[StartStep]
    remedy: str
    """For an interpreter that cannot be started."""
    threads: int | None = None
    """None for as many as the machine has cores."""
    flags: Sequence[str] = ("-I",)
    descriptors: Sequence[int] = ()
    """Open files that it inherits."""
    stdout: int | None = subprocess.DEVNULL
    call_seconds: float | None = None
    """After so long, a call fails and the process is ended. A start step then has a limit too."""


class ChildProcess:
    """For one thread at a time, except `check_health` and `close`."""

    def __init__(self, launch: Launch) -> None:
        """Raises `LoadError`."""
        self._launch = launch
        self._closed = False
        self._spawning = threading.Lock()  # so that `close` misses no process
        self._restart_failure: str | None = None
        self.description = self._start()
        """The first process's answer to the last start step."""

    def call(
        self, message: Mapping[str, Any], tensors: Sequence[Tensor] = ()
    ) -> tuple[dict[str, Any], list[Tensor]]:
        """If the process dies or hangs, this call fails, and the next starts another."""
        if self._process.poll() is not None:
            self.restart()
        return self._exchange(message, tensors)

    def check_health(self) -> None:
        """Raises if the process has died, and the last attempt to start another failed."""
        if failure := self._restart_failure:
            raise ModelUnavailable(failure)

    def close(self) -> None:
        with self._spawning:
            self._closed = True
        self._stop()

    def restart(self) -> None:
        self._stop()
        try:
            self._start()
        except LoadError as error:
            self._restart_failure = f"{self._launch.name} could not restart: {error}"
            raise ModelUnavailable(self._restart_failure) from error
        self._restart_failure = None

    def _start(self) -> dict[str, Any]:
        with self._spawning:
            if self._closed:
                raise InferenceFailed("The model has been closed.")
            self._spawn()
        answer: dict[str, Any] = {}
        if seconds := self._launch.call_seconds:
            self._socket.settimeout(max(seconds, LEAST_START_SECONDS))
        for step in self._launch.steps:
            try:
                answer, _ = self._exchange(step.message)
            except (DeadlineExceeded, InferenceFailed, InvalidRequest) as error:
                self._stop()
                raise LoadError(f"{step.failure}: {error}", step.remedy) from error
        self._socket.settimeout(self._launch.call_seconds)
        return answer

    def _spawn(self) -> None:
        launch = self._launch
        # Ray sets OMP_NUM_THREADS=1 in a replica, whatever its share of the machine.
        threads = str(launch.threads or len(os.sched_getaffinity(0)))
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(None)
            arguments = str(theirs.fileno()), str(os.getpid())
            try:
                self._process = subprocess.Popen(
                    [launch.python, *launch.flags, launch.script, *arguments],
                    env=dict(
                        launch.variables, OMP_NUM_THREADS=threads, OPENBLAS_NUM_THREADS=threads
                    ),
                    pass_fds=[theirs.fileno(), *launch.descriptors],
                    stdin=subprocess.DEVNULL,
                    stdout=launch.stdout,
                )
            except OSError as error:
                raise LoadError(
                    f"{launch.python} cannot be started: {error.strerror}", launch.remedy
                ) from error
            self._socket, self._stream = ours, ours.makefile("rwb")  # The stream keeps it open.

    def _exchange(
        self, message: Mapping[str, Any], tensors: Sequence[Tensor] = ()
    ) -> tuple[dict[str, Any], list[Tensor]]:
        try:
            wire.send(self._stream, message, tensors)
            answer, outputs = wire.receive(self._stream)
        except TimeoutError:
            self._stop()
            raise DeadlineExceeded(
                f"{self._launch.name} gave no answer in {self._socket.gettimeout():g} s, and was "
                "ended. If it needs longer, raise limits.deadline_seconds."
            ) from None
        except (EOFError, OSError, ValueError) as error:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=2)  # For its own exit status, not that of our kill.
            self._stop()
            raise crash(f"{self._launch.name} {self._ending()}.") from error
        except BaseException:
            self._stop()  # The answer left unread would go to the next request.
            raise
        if "error" in answer:
            at_fault = answer.get("request_at_fault") or answer.get("shapes_at_fault")
            raise (InvalidRequest if at_fault else InferenceFailed)(answer["error"])
        return answer, outputs

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._stream.close()

    def _ending(self) -> str:
        status = self._process.returncode
        if status >= 0:
            return f"exited with status {status}"
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
