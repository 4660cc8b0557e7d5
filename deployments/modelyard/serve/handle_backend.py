"""A model's deployment, as the gateway's backend."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ray.exceptions import ObjectLostError, RayActorError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from modelyard.core.calls import Call, Completions, GenerateCall, Reply
from modelyard.core.errors import ModelUnavailable, ModelyardError
from modelyard.gateway.backend import ReplicaLost


class HandleBackend:
    def __init__(self, name: str, handle: DeploymentHandle[Any]) -> None:
        self._name = name
        # By reference even under Ray's high-throughput settings, whose gRPC calls stop at 4 MiB.
        self._answer: Any = handle.options(method_name="answer", _by_reference=True)
        self._stream: Any = handle.options(method_name="stream", stream=True, _by_reference=True)

    async def answer(self, calls: Sequence[Call]) -> list[Reply]:
        with self._translated_errors():
            response = self._answer.remote(calls)
            try:
                return list(await response)
            except BaseException:
                response.cancel()
                raise

    async def stream(self, call: GenerateCall) -> AsyncGenerator[Completions]:
        with self._translated_errors():
            response = self._stream.remote(call)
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
