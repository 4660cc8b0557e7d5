"""A model's deployment, as the gateway's backend."""

import os
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ray.exceptions import ObjectLostError, RayActorError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from modelyard.core.calls import Call, Completions, GenerateCall, Reply
from modelyard.core.errors import ModelUnavailable, ModelyardError
from modelyard.gateway.backend import ReplicaLost

_SMALL_CALL_BYTES = 2**18


class HandleBackend:
    """Small calls go by Serve's gRPC if `MODELYARD_GRPC_CALLS` is 1, as under `modelyard up`.

    That costs half of what an actor call does. But it does not notice a machine that vanishes.
    """

    def __init__(self, name: str, handle: DeploymentHandle[Any]) -> None:
        self._name = name
        by_grpc = os.environ.get("MODELYARD_GRPC_CALLS") == "1"
        self._answer: Any = handle.options(method_name="answer", _by_reference=True)
        self._stream: Any = handle.options(method_name="stream", stream=True, _by_reference=True)
        self._answer_small = self._answer.options(_by_reference=not by_grpc)
        self._stream_small = self._stream.options(_by_reference=not by_grpc)

    async def answer(self, calls: Sequence[Call]) -> list[Reply]:
        with self._translated_errors():
            response = (self._answer_small if _are_small(calls) else self._answer).remote(calls)
            try:
                return list(await response)
            except BaseException:
                response.cancel()
                raise

    async def stream(self, call: GenerateCall) -> AsyncGenerator[Completions]:
        with self._translated_errors():
            method: Any = self._stream_small if _are_small([call]) else self._stream
            response = method.remote(call)
            try:
                async for part in response:
                    if isinstance(part, ModelyardError):
                        raise part
                    yield part
            except BaseException:
                response.cancel()
                raise

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (RayActorError, ObjectLostError) as error:
            raise ReplicaLost from error
        except DeploymentUnavailableError:
            raise ModelUnavailable(
                f"Model {self._name!r} failed to load: its replicas die as they start. "
                "`serve status` and the replicas' logs give the cause."
            ) from None


def _are_small(calls: Sequence[Call]) -> bool:
    return sum(call.size for call in calls) <= _SMALL_CALL_BYTES
