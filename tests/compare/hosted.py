"""A config behind the real HTTP application, hosts and replica code, with no Ray between."""

import socket
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import uvicorn

from modelyard.config.file import ConfigFile
from modelyard.core.errors import ModelyardError
from modelyard.core.status import ModelStatus, ReplicaStatus
from modelyard.gateway.backend import Observer
from modelyard.gateway.gateway import Gateway
from modelyard.hosting.host import ModelHost
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.protocols.http_app import build_http_app
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.serve.answering import Answering


class Replica:
    def __init__(self, name, config, limits):
        wrap = partial(LoadedModel, name, config)
        self._host = ModelHost(name, config, limits, wrap, traits=LoadedModel.traits)
        self._type, self._answering = config.type, Answering(self._host, config, 0)
        self.answer = self._answering.answer
        self._host.refresh()

    async def stream(self, call):
        async for part in self._answering.stream(call):
            if isinstance(part, ModelyardError):
                raise part
            yield part

    def status(self):
        host = self._answering.with_samples(self._host.status)
        return ModelStatus(self._type, host.state, host.error, [ReplicaStatus("node", 1, host)])

    def close(self):
        self._answering.close()
        self._host.close()


@contextmanager
def hosted(config_path, keys=None):
    """Gives the URL."""
    config = ConfigFile.read(config_path).cluster()
    with ExitStack() as stack:
        replicas = {name: Replica(name, one, config.limits) for name, one in config.models.items()}
        for replica in replicas.values():
            stack.callback(replica.close)
        observer = Observer(lambda: {name: one.status() for name, one in replicas.items()}, dict)
        app = build_http_app(Gateway(config, replicas, observer), ApiKeys(keys))
        server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, lifespan="off", loop="asyncio")
        )
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join, 30)
        stack.callback(setattr, server, "should_exit", True)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
