"""The process that holds a pool's models. It does as it is told, and decides nothing."""

import asyncio
import gc
import importlib
import os
import socket
import sys
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from typing import Any, NoReturn, Protocol, TypeVar

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import Call, GenerateCall, Reply
from modelyard.core.errors import InferenceFailed, ModelyardError, summarize
from modelyard.core.status import HostStatus
from modelyard.hosting.host import ModelHost
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.hosting.pool.memory import MemoryMeter, give_back
from modelyard.hosting.pool.wire import CANCEL, STREAM, Channel, Loaded, Order, Vitals
from modelyard.runtimes.registry import RUNTIMES
from modelyard.telemetry.exposition import take_snapshot

# A load is mostly Python. By default, a request would wait 5 ms for it at each change of thread.
_SWITCH_SECONDS = 0.0002
_LEASE_POLL_SECONDS = 0.02
_LEAST_START_BYTES = 4 * 2**20
# A larger size is never remembered, since it may have caught a request's buffers.
_SMALL_BYTES = 4 * 2**20

Result = TypeVar("Result")


class Answering(Protocol):
    async def answer(self, calls: Sequence[Call]) -> list[Reply]: ...

    def stream(self, call: GenerateCall) -> AsyncGenerator[Any]: ...

    def check_health(self) -> None: ...

    def set_limits(self, limits: Limits) -> None: ...

    def with_samples(self, status: HostStatus) -> HostStatus: ...

    def close(self) -> None: ...


MakeAnswering = Callable[[ModelHost[LoadedModel], ModelConfig, float], Answering]


class Worker:
    def __init__(self, make_answering: MakeAnswering) -> None:
        self._make_answering = make_answering
        self._models: dict[int, tuple[ModelHost[LoadedModel], Answering]] = {}
        self._reported: dict[int, HostStatus] = {}
        self._meter = MemoryMeter()
        self._small_sizes: dict[tuple[str, int], int] = {}
        """By a model's name and its files' stamp, as first measured."""
        self._imported: set[str] = set()
        self._started: set[str] = set()
        """The types of which a model has run."""
        # Nothing else may take or free a model's memory while a load is measured.
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="loader")

    async def serve(self, connection: socket.socket) -> NoReturn:
        sys.setswitchinterval(_SWITCH_SECONDS)
        channel = Channel(*await asyncio.open_unix_connection(sock=connection))
        running: dict[int, asyncio.Task[None]] = {}

        async def run(number: int, method: str, arguments: tuple[Any, ...]) -> None:
            try:
                if method == STREAM:
                    async with aclosing(
                        self._models[arguments[0]][1].stream(arguments[1])
                    ) as parts:
                        async for part in parts:
                            channel.send(number, part)
                    channel.send(number, None)
                else:
                    channel.send(number, await getattr(self, method)(*arguments))
            except Exception as error:
                is_ours = isinstance(error, ModelyardError)
                channel.send(number, error if is_ours else InferenceFailed(summarize(error)))
            finally:
                del running[number]

        while message := await channel.receive():
            number, method, arguments = message
            if method != CANCEL:
                running[number] = asyncio.create_task(run(number, method, arguments))
            elif number in running:
                # A task that is cancelled before its first step never reaches its `finally`.
                asyncio.get_running_loop().call_soon(running[number].cancel)
        os._exit(0)

    async def answer(self, key: int, calls: Sequence[Call]) -> list[Reply]:
        return await self._models[key][1].answer(calls)

    async def prepare(self, model_type: str) -> None:
        await self._on_loader(lambda: self._import(model_type))

    async def load(self, order: Order) -> Loaded:
        host, size = await self._on_loader(lambda: self._load(order))
        answering = self._make_answering(host, order.config, order.gpu)
        self._models[order.key] = host, answering
        status = self._reported[order.key] = answering.with_samples(host.status)
        signatures = (
            one for model in host.models for one in model.describe([]).signatures.values()
        )
        return Loaded(status, size, any(one.stateful for one in signatures))

    async def unload(self, key: int) -> None:
        host, answering = self._models[key]
        # A batch runs to its end, though its callers have all left.
        while host.is_lent:  # noqa: ASYNC110  (its thread tells no loop)
            await asyncio.sleep(_LEASE_POLL_SECONDS)
        del self._models[key], self._reported[key]
        await asyncio.to_thread(answering.close)
        await self._on_loader(host.close)

    async def sweep(self) -> int:
        """Gives the bytes that are still in use."""
        await self._on_loader(give_back)
        return self._meter.used_bytes

    async def vitals(self, limits: Limits) -> Vitals:
        faults = {}
        for key, (_, answering) in self._models.items():
            answering.set_limits(limits)
            try:
                answering.check_health()
            except Exception as error:
                faults[key] = summarize(error)
        # After a load, only samples change, and warnings: a live check may turn batching off.
        statuses = {}
        for key, (host, answering) in self._models.items():
            host.renew_warnings()
            if (status := answering.with_samples(host.status)) != self._reported[key]:
                statuses[key] = self._reported[key] = status
        used_bytes = await asyncio.to_thread(lambda: self._meter.used_bytes)
        return Vitals(used_bytes, faults, statuses, take_snapshot())

    def _load(self, order: Order) -> tuple[ModelHost[LoadedModel], int]:
        model_type = order.config.type
        self._import(model_type)
        host, before = _host_for(order), self._meter.own_bytes
        files = order.name, order.files_stamp
        known = self._small_sizes.get(files, 0)
        size = self._meter.measure(host.refresh, order.largest_file_bytes, known)
        if host.models and not known and size < _SMALL_BYTES:
            self._small_sizes[files] = size
        if model_type in self._started or not host.models:
            return host, size
        self._started.add(model_type)
        if self._meter.own_bytes - before < 2 * order.largest_file_bytes + _LEAST_START_BYTES:
            return host, size
        # The first model also starts its framework. Only unloading it shows which part is which.
        host.close()
        give_back()
        self._meter.exclude(max(self._meter.own_bytes - before, 0))
        return self._load(order)

    def _import(self, model_type: str) -> None:
        if model_type in self._imported:
            return
        self._imported.add(model_type)
        give_back()
        with self._meter.apart():
            entry = RUNTIMES[model_type]
            # If this fails, so does the load, and says why.
            with suppress(Exception), _as_if_absent(entry.needless_imports):
                importlib.import_module(f"modelyard.runtimes.{entry.module}")
            give_back()
        if not self._models:
            # Searching a framework's objects would hold up every model, at each collection.
            gc.freeze()

    async def _on_loader(self, function: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._loader, function)


@contextmanager
def _as_if_absent(modules: Sequence[str]) -> Iterator[None]:
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def _host_for(order: Order) -> ModelHost[LoadedModel]:
    def wrap(version: int, runtime: Any) -> LoadedModel:
        model = LoadedModel(order.name, order.config, version, runtime)
        model.metric_labels = (order.metric_label, "")
        return model

    return ModelHost(
        order.name, order.config, order.limits, wrap, gpu=order.gpu, traits=LoadedModel.traits
    )
