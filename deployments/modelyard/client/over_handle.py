"""Calls from a program on the Ray cluster."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from ray.exceptions import RayError, RayTaskError
from ray.serve.exceptions import BackPressureError, RayServeException
from ray.serve.handle import DeploymentHandle

from modelyard.client.completions import Completion
from modelyard.client.connection import TIMED_OUT, Unreachable
from modelyard.client.exchanges import Method, Result
from modelyard.core.errors import (
    DeadlineExceeded,
    InferenceFailed,
    ModelyardError,
    Overloaded,
    summarize,
)
from modelyard.core.generation import Piece
from modelyard.ray_internals import allow_blocking_calls, method_of


class OverHandle:
    def __init__(self, handle: DeploymentHandle[Any], timeout: float | None) -> None:
        self._handle, self._timeout = handle, timeout

    def call(self, method: Method[Result], /, *arguments: Any, **options: Any) -> Result:
        allow_blocking_calls(self._handle)
        with self._sent(method.__name__, arguments, options) as response:
            return cast(Result, _as_over_http(response.result(timeout_s=self._timeout)))

    async def acall(self, method: Method[Result], /, *arguments: Any, **options: Any) -> Result:
        with self._sent(method.__name__, arguments, options) as response:
            async with asyncio.timeout(self._timeout):
                return cast(Result, _as_over_http(await response))

    def stream(self, /, *arguments: Any, **options: Any) -> Generator[Completion]:
        allow_blocking_calls(self._handle)
        with self._sent("stream", arguments, options) as pieces:
            yield from (one for one in map(Completion.of_piece, pieces) if one.says_something)

    async def astream(self, /, *arguments: Any, **options: Any) -> AsyncGenerator[Completion]:
        with self._sent("stream", arguments, options) as pieces:
            while piece := await asyncio.wait_for(anext(pieces, None), self._timeout):
                if (completion := Completion.of_piece(piece)).says_something:
                    yield completion

    def close(self) -> None:
        """The handle is its owner's."""

    async def aclose(self) -> None:
        """The handle is its owner's."""

    @contextmanager
    def _sent(self, name: str, arguments: Any, options: Any) -> Iterator[Any]:
        # Serve's gRPC, the default under its high-throughput settings, fails past 4 MiB.
        method = method_of(self._handle, name, stream=name == "stream", by_grpc=False)
        with _translated_failures():
            response: Any = method.remote(*arguments, **options)
            try:
                yield response
            except (GeneratorExit, KeyboardInterrupt, TimeoutError, asyncio.CancelledError):
                response.cancel()
                raise


@contextmanager
def _translated_failures() -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:  # Its own text has a stack trace.
        cause = error.cause
        own = cause if isinstance(cause, ModelyardError) else InferenceFailed(summarize(cause))
        raise own from None
    except TimeoutError:
        raise DeadlineExceeded(TIMED_OUT) from None
    except BackPressureError as error:
        raise Overloaded(str(error)) from None
    except (RayError, RayServeException) as error:
        raise Unreachable(f"No answer from the ingress ({summarize(error)}).") from error


def _as_over_http(value: Any) -> Any:
    if isinstance(value, Piece):
        return Completion.of_piece(value)
    if isinstance(value, list) and value and isinstance(value[0], Piece):
        return [Completion.of_piece(piece) for piece in value]
    if isinstance(value, dict):
        return {key: _as_over_http(item) for key, item in value.items()}
    # An array in Ray's object store is read-only, and pins its place there.
    return value.copy() if isinstance(value, np.ndarray) else value
