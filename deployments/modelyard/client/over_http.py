"""Calls from outside the cluster."""

from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from modelyard.client import exchanges
from modelyard.client.completions import Completion
from modelyard.client.connection import Connection, Unreachable
from modelyard.client.exchanges import Method, Result


class OverHttp:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def call(self, method: Method[Result], /, *arguments: Any, **options: Any) -> Result:
        post, read = method(*arguments, **options)
        with self._connection.post(post) as response:
            response.read()
        with _expecting_modelyard():
            return read(response)

    async def acall(self, method: Method[Result], /, *arguments: Any, **options: Any) -> Result:
        post, read = method(*arguments, **options)
        async with self._connection.apost(post) as response:
            await response.aread()
        with _expecting_modelyard():
            return read(response)

    def stream(self, /, *arguments: Any, **options: Any) -> Generator[Completion]:
        events = exchanges.Events()
        with self._connection.post(exchanges.stream(*arguments, **options)) as response:
            for chunk in response.iter_bytes():
                with _expecting_modelyard():
                    yield from events.feed(chunk)
        events.check_complete()

    async def astream(self, /, *arguments: Any, **options: Any) -> AsyncGenerator[Completion]:
        events = exchanges.Events()
        async with self._connection.apost(exchanges.stream(*arguments, **options)) as response:
            async for chunk in response.aiter_bytes():
                with _expecting_modelyard():
                    for piece in events.feed(chunk):
                        yield piece
        events.check_complete()

    def close(self) -> None:
        self._connection.close()

    async def aclose(self) -> None:
        await self._connection.aclose()


@contextmanager
def _expecting_modelyard() -> Iterator[None]:
    """A proxy's sign-in page, or another server on the port, also comes with a 200."""
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise Unreachable("What answered is not Modelyard: check the address.") from error
