"""A worker process, as its pool sees it."""

import asyncio
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any

import psutil

from modelyard.core.errors import ModelyardError
from modelyard.hosting.pool.wire import CANCEL, STREAM, Channel

# Each model has a thread, and glibc would give threads heaps that do not share their free pages.
_ENVIRONMENT = {"MALLOC_ARENA_MAX": "2"}


class WorkerDied(Exception):
    """With the call, which may or may not have run. The message says how."""


class WorkerProcess:
    """Used on one event loop. Calls wait for it to start."""

    def __init__(
        self, module: str, on_death: Callable[["WorkerProcess"], None] = lambda worker: None
    ) -> None:
        """`module` runs a `Worker`. `on_death` is called before any call hears of it."""
        self.death: str | None = None
        self.was_killed = False
        """By the pool, an operator or the kernel, and so maybe through no model's fault."""
        self._on_death = on_death
        self._numbers = itertools.count()
        self._listeners: dict[int, Callable[[Any], None]] = {}
        self._channel: Channel | None = None
        self._unsent: list[tuple[object, ...]] = []
        self._reason: str | None = None
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_ENVIRONMENT | dict(os.environ),
            )
        self.pid = self._process.pid
        loop = asyncio.get_running_loop()
        self._receiving = loop.create_task(self._receive(ours))
        threading.Thread(target=self._await_exit, args=[loop], name="worker", daemon=True).start()

    async def call(self, method: str, *arguments: object) -> Any:
        """Cancelling it cancels it there."""
        reply: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        number = self._begin(
            method, arguments, lambda value: None if reply.done() else reply.set_result(value)
        )
        try:
            return _unless_error(await reply)
        finally:
            self._end(number, cancel=reply.cancelled())

    async def stream(self, *arguments: object) -> AsyncGenerator[Any]:
        parts: asyncio.Queue[Any] = asyncio.Queue()
        number = self._begin(STREAM, arguments, parts.put_nowait)
        try:
            while part := _unless_error(await parts.get()):
                yield part
        finally:
            self._end(number, cancel=True)

    def kill(self, reason: str = "it was no longer needed") -> None:
        if self.death or self._reason:
            return
        self._reason = reason
        with suppress(psutil.Error):
            for child in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        self._process.kill()

    def _begin(self, method: str, arguments: object, listener: Callable[[Any], None]) -> int:
        if self.death:
            raise WorkerDied(self.death)
        number = next(self._numbers)
        self._send(number, method, arguments)
        self._listeners[number] = listener
        return number

    def _end(self, number: int, cancel: bool) -> None:
        del self._listeners[number]
        if cancel:
            self._send(number, CANCEL, ())

    def _send(self, *message: object) -> None:
        if self._channel:
            self._channel.send(*message)
        else:
            self._unsent.append(message)

    async def _receive(self, connection: socket.socket) -> None:
        channel = self._channel = Channel(*await asyncio.open_unix_connection(sock=connection))
        try:
            while self._unsent:
                channel.send(*self._unsent.pop(0))
            while message := await channel.receive():
                if listener := self._listeners.get(message[0]):
                    listener(message[1])
        finally:
            channel.close()

    def _await_exit(self, loop: asyncio.AbstractEventLoop) -> None:
        """The socket would not tell: a model's child may hold it open."""
        status = self._process.wait()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self._died, status)

    def _died(self, status: int) -> None:
        self._receiving.cancel()
        self.was_killed = status in (-signal.SIGKILL, -signal.SIGTERM)
        self.death = self._reason or _cause_of(status)
        self._on_death(self)
        for listener in self._listeners.values():
            listener(WorkerDied(self.death))


def _unless_error(value: Any) -> Any:
    if isinstance(value, WorkerDied | ModelyardError):
        raise value
    return value


def _cause_of(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    name = next((one.name for one in signal.Signals if one == -status), f"signal {-status}")
    return f"{name}, as when memory runs out" if status == -signal.SIGKILL else name
