"""Serves a config from this process: real protocols, gateway and runtimes, and no Ray between."""

import queue
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace

import uvicorn

from modelyard.config.file import ConfigFile
from modelyard.config.schema import Limits
from modelyard.core.calls import Completions, DescribeCall, GenerateCall, Reply, ScoreCall
from modelyard.core.contracts import ignore_progress
from modelyard.core.errors import ModelyardError
from modelyard.core.generation import Piece
from modelyard.core.status import HostStatus, ModelStatus, ReplicaStatus
from modelyard.core.versions import resolve_label
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.hosting.loading import load_runtime
from modelyard.hosting.traits import shared_traits
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.sources.versions import list_versions


class Replica:
    """Loads a model's versions at once, and runs one call at a time."""

    def __init__(self, name, config):
        self.name, self.config = name, config
        listed = list_versions(config.source) if config.min_replicas else {}
        sources = {number: version.source for number, version in listed.items()}
        if config.min_replicas and not sources:
            sources = {1: config.source}
        self.runtimes = {
            number: load_runtime(config, source, Limits(), 0, ignore_progress)
            for number, source in sources.items()
        }
        self.models = {n: LoadedModel(name, config, n, r) for n, r in self.runtimes.items()}

    def status(self):
        if not self.models:
            return ModelStatus(self.config.type, "sleeping", None, [])
        tasks, context = shared_traits([model.traits() for model in self.models.values()])
        host = HostStatus("ready", None, None, "cpu", [*self.models], tasks=tasks, context=context)
        return ModelStatus(self.config.type, "ready", None, [ReplicaStatus("node", 1, host)])

    async def answer(self, calls):
        return [self._reply(call) for call in calls]

    async def stream(self, call):
        if isinstance(answer := self._reply(call).answer, ModelyardError):
            raise answer
        yield answer

    def _reply(self, call):
        number = resolve_label(self.name, self.config.labels, call.version or 1)
        try:
            return Reply(self._run(self.models[number], call), number)
        except ModelyardError as error:
            return Reply(error, number)

    def _run(self, model, call):
        if isinstance(call, DescribeCall):
            return model.describe(list(self.models))
        if isinstance(call, ScoreCall):
            return model.language.score(model.language.prepare_pairs(call.inputs, call.targets))
        if isinstance(call, GenerateCall):
            pieces = [_complete(model.language, request) for request in call.requests]
            return Completions([replace(p, index=i) for i, p in enumerate(pieces)], model.version)
        plan = model.tensor.plan(call)
        (outcome,) = plan.runner.run([plan.work])
        if isinstance(outcome, ModelyardError):
            raise outcome
        return plan.finish(outcome)


def _complete(runtime, request):
    arrived = queue.SimpleQueue()
    runtime.submit([runtime.prepare(request, arrived.put)])
    pieces = [arrived.get(timeout=60)]
    while not pieces[-1].finish_reason:
        pieces.append(arrived.get(timeout=60))
    return Piece.join(pieces)


@contextmanager
def serving(config_path):
    """Gives the URL."""
    config = ConfigFile.read(config_path).cluster()
    replicas = {name: Replica(name, model) for name, model in config.models.items()}
    observer = Observer(lambda: {name: one.status() for name, one in replicas.items()}, dict)
    app = build_http_app(Gateway(config, replicas, observer), ApiKeys(None))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", loop="asyncio"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)
            for replica in replicas.values():
                for runtime in replica.runtimes.values():
                    runtime.close()
