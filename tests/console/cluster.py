"""The real HTTP application and real models, with no Ray, and a status that a test can bend."""

import asyncio
import contextlib
import socket
import threading
from dataclasses import replace

import uvicorn
from playwright.sync_api import expect

from modelyard.config.schema import parse_config, parse_model
from modelyard.core.calls import DescribeCall, Reply
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from tests.fixtures.cluster import wait_until
from tests.released.without_ray import Replica


class SteeredReplica(Replica):
    def __init__(self, name, config):
        super().__init__(name, config)
        self.go_on = threading.Event()
        self.reset()

    def reset(self):
        self.calls, self.fault, self.versions = [], None, list(self.models)
        self.go_on.set()

    def status(self):
        status = super().status()
        (replica,) = status.replicas
        host = replace(replica.host, versions=self.versions)
        return replace(status, replicas=[replace(replica, host=host)])

    async def answer(self, calls):
        self.calls += calls
        await self._wait()
        if self.fault:
            return [Reply(self.fault, 1) for _ in calls]
        return [self._as_served(reply) for reply in await super().answer(calls)]

    async def stream(self, call):
        """In two parts, of which the second waits for `go_on`."""
        self.calls.append(call)
        async for whole in super().stream(call):
            (piece,) = whole.pieces
            yield replace(whole, pieces=[replace(piece, finish_reason=None)])
            await self._wait()
            yield replace(whole, pieces=[replace(piece, text="", token_ids=())])

    @property
    def inferences(self):
        return [call for call in self.calls if not isinstance(call, DescribeCall)]

    def _as_served(self, reply):
        if hasattr(reply.answer, "served_versions"):
            return Reply(replace(reply.answer, served_versions=self.versions), reply.version)
        return reply

    async def _wait(self):
        if not self.go_on.is_set():
            await asyncio.to_thread(self.go_on.wait, 60)


class Cluster:
    """`statuses` replace and add to the models' own, of which only `shown` are listed."""

    def __init__(self, models, pipelines):
        config = parse_config({"models": models, "pipelines": pipelines})
        self.replicas = {name: SteeredReplica(name, one) for name, one in config.models.items()}
        observer = Observer(
            self._statuses, lambda: self.snapshots(), lambda: self.warnings, lambda: self.pools
        )
        self.gateway = Gateway(config, self.replicas, observer)
        self.reset()

    def reset(self):
        self.shown, self.statuses, self.pools = list(self.replicas), {}, {}
        self.snapshots, self.warnings = dict, []
        for replica in self.replicas.values():
            replica.reset()

    def app(self, keys=None):
        return build_http_app(self.gateway, ApiKeys(keys))

    @contextlib.contextmanager
    def also(self, name, **keys):
        """Serves one more model for a while."""
        replica = self.replicas[name] = SteeredReplica(name, parse_model(keys))
        route = self.gateway.add(name, replica.config, replica)
        self.shown.append(name)
        try:
            yield
        finally:
            self.shown.remove(name)
            self.gateway.remove(name)
            self.gateway.forget(route)
            _close(self.replicas.pop(name))

    def close(self):
        for replica in self.replicas.values():
            _close(replica)

    def _statuses(self):
        return {name: self.replicas[name].status() for name in self.shown} | self.statuses


def _close(replica):
    for runtime in replica.runtimes.values():
        runtime.close()


@contextlib.contextmanager
def serving(app, port=0):
    """Gives the URL, which ends in a slash."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        config = uvicorn.Config(app, log_config=None, lifespan="off", loop="asyncio", ws="none")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started, what="A started server", every_seconds=0.02)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


def open_paused(page, address="./"):
    """Opens the console with its clock stopped, so that it looks again only at `look`."""
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 600)
    page.goto(address)
    expect(page.get_by_role("tablist")).to_be_visible()


def look(page, seconds=2):
    """Moves the clock on, and returns once the console has drawn what it then read."""
    page.evaluate("() => { window.drawing = document.querySelector('.plot svg'); }")
    page.clock.fast_forward(1000 * seconds)
    is_redrawn = "!window.drawing.isConnected"
    wait_until(lambda: page.evaluate(is_redrawn), what="A look", every_seconds=0.02)
