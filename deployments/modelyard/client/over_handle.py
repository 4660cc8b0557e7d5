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


class OverHandle:
    def __init__(self, handle: DeploymentHandle[Any], timeout: float | None) -> None:
        self._handle, self._timeout = handle, timeout

    def call(self, method: Method[Result], /, *arguments: Any, **options: Any) -> Result:
        self._allow_blocking()
        with self._sent(method.__name__, arguments, options) as response:
            return cast(Result, _as_over_http(response.result(timeout_s=self._timeout)))

    async def acall(self, method: Method[Result], /, *arguments: Any, **options: Any) -> Result:
        with self._sent(method.__name__, arguments, options) as response:
            async with asyncio.timeout(self._timeout):
                return cast(Result, _as_over_http(await response))

    def stream(self, /, *arguments: Any, **options: Any) -> Generator[Completion]:
        self._allow_blocking()
        with self._sent("stream", arguments, options) as pieces:
            yield from map(Completion.of_piece, filter(_says_something, pieces))

    async def astream(self, /, *arguments: Any, **options: Any) -> AsyncGenerator[Completion]:
        with self._sent("stream", arguments, options) as pieces:
            while piece := await asyncio.wait_for(anext(pieces, None), self._timeout):
                if _says_something(piece):
                    yield Completion.of_piece(piece)

    def close(self) -> None:
        """The handle is its owner's."""

    async def aclose(self) -> None:
        """The handle is its owner's."""

    def _allow_blocking(self) -> None:
        """With the high-throughput settings, a handle's default is to need an event loop."""
        if not self._handle.is_initialized:
            self._handle._init(_run_router_in_separate_loop=True)

    @contextmanager
    def _sent(self, name: str, arguments: Any, options: Any) -> Iterator[Any]:
        # With the high-throughput settings, a call by value fails past 4 MiB.
        method = self._handle.options(method_name=name, stream=name == "stream", _by_reference=True)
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


def _says_something(piece: Piece) -> bool:
    return bool(piece.text or piece.logprobs or piece.finish_reason)


def _as_over_http(value: Any) -> Any:
    if isinstance(value, Piece):
        return Completion.of_piece(value)
    if isinstance(value, list) and value and isinstance(value[0], Piece):
        return [Completion.of_piece(piece) for piece in value]
    if isinstance(value, dict):
        return {key: _as_over_http(item) for key, item in value.items()}
    # An array in Ray's object store is read-only, and pins its place there.
    return value.copy() if isinstance(value, np.ndarray) else value
