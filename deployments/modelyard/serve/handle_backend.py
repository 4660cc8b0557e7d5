"""A model's deployment, as the gateway's backend."""

import copy
import os
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ray.exceptions import ObjectLostError, RayActorError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from modelyard.core.calls import Call, Completions, GenerateCall, Reply
from modelyard.core.errors import ModelUnavailable, ModelyardError
from modelyard.gateway.backend import ReplicaLost
from modelyard.gateway.waits import Waits
from modelyard.ray_internals import close_handle, method_of, remember_replicas
from modelyard.serve.variables import LONGEST_MESSAGE, MESSAGE_LENGTH_VARIABLE

_SMALL_CALL_BYTES = 2**18


class HandleBackend:
    """Small calls go by Serve's gRPC, which costs half of what an actor call does."""

    def __init__(self, name: str, handle: DeploymentHandle[Any]) -> None:
        self._name, self._handle = name, handle
        self._by_grpc = (
            os.environ.get("MODELYARD_GRPC_CALLS", "1") == "1"
            and os.environ.get(MESSAGE_LENGTH_VARIABLE) == LONGEST_MESSAGE
        )
        self._pooled_model: str | None = None
        self._methods: dict[tuple[str, bool], Any] = {}
        self._restore_replicas = remember_replicas(handle)
        self._waits = Waits()

    def of_model(self, name: str) -> "HandleBackend":
        """For one model of this pool. It shares the router, and costs nothing until it is used."""
        backend = copy.copy(self)
        backend._name = backend._pooled_model = name
        backend._methods = {}
        return backend

    async def answer(self, calls: Sequence[Call]) -> list[Reply]:
        with self._translated_errors():
            response = self._method("answer", calls)(calls)
            try:
                return list(await self._waits.wait(response))
            except BaseException:
                response.cancel()
                raise

    async def stream(self, call: GenerateCall) -> AsyncGenerator[Completions]:
        with self._translated_errors():
            response = self._method("stream", [call])(call)
            abandonments = self._waits.interruptions
            try:
                while part := await self._waits.wait(anext(response, None)):
                    if isinstance(part, ModelyardError | ReplicaLost):
                        raise part
                    yield part
                    if abandonments != self._waits.interruptions:
                        raise ReplicaLost
            except BaseException:
                response.cancel()
                raise

    def abandon_calls(self) -> None:
        """A replica's machine has vanished, which gRPC would take minutes to notice."""
        self._waits.interrupt()

    def keep_last_replicas(self) -> None:
        """The deployment is removed. Calls that still wait go to its replicas as they drain."""
        self._restore_replicas()

    async def close(self) -> None:
        await close_handle(self._handle)

    def _method(self, name: str, calls: Sequence[Call]) -> Any:
        by_grpc = self._by_grpc and _are_small(calls)
        if (name, by_grpc) not in self._methods:
            method = method_of(self._handle, name, stream=name == "stream", by_grpc=by_grpc)
            model = self._pooled_model
            self._methods[name, by_grpc] = (
                partial(method.options(multiplexed_model_id=model).remote, model)
                if model
                else method.remote
            )
        return self._methods[name, by_grpc]

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (RayActorError, ObjectLostError, TimeoutError) as error:
            raise ReplicaLost from error
        except DeploymentUnavailableError:
            raise ModelUnavailable(
                f"Model {self._name!r} failed to load: its replicas die as they start. "
                "`serve status` and the replicas' logs give the cause."
            ) from None


def _are_small(calls: Sequence[Call]) -> bool:
    return sum(call.size for call in calls) <= _SMALL_CALL_BYTES
