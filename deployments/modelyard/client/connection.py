"""HTTP to a cluster, with its failures turned back into the errors that they began as."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self

import httpx

from modelyard.core import errors
from modelyard.core.errors import ConfigError, ModelyardError, excerpt, summarize
from modelyard.sources.uri import redact

DEFAULT_URL = "http://127.0.0.1:8000"
URL_VARIABLE = "MODELYARD_URL"
KEY_VARIABLE = "MODELYARD_API_KEY"
TIMED_OUT = "No answer came within the client's timeout."

_KINDS: dict[int, type[ModelyardError]] = {
    400: errors.InvalidRequest,
    401: errors.Unauthorized,
    404: errors.NotFound,
    413: errors.TooLarge,
    429: errors.Overloaded,
    500: errors.InferenceFailed,
    501: errors.Unsupported,
    503: errors.ModelUnavailable,
    504: errors.DeadlineExceeded,
}
_CONNECT_SECONDS = 10.0


class Unreachable(ModelyardError):
    """The cluster could not be reached, or the connection broke. The call may have run."""


class Post(NamedTuple):
    path: str
    body: bytes
    headers: Mapping[str, str] = {"Content-Type": "application/json"}


class Connection:
    """A pool of connections for blocking calls, and another for `async` ones."""

    def __init__(
        self,
        url: str,
        api_key: str | None,
        timeout: float | None,
        use_proxies: bool = True,
        sends_key: bool = True,
    ) -> None:
        self._url = parse_url(url)
        key = (api_key or os.environ.get(KEY_VARIABLE) or "").strip() if sends_key else ""
        if not key.isprintable():  # httpx would quote it in its own error
            raise ConfigError("The API key holds a control character.")
        connect = min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)
        self._options: dict[str, Any] = {
            "base_url": self._url,
            "headers": {b"Authorization": f"Bearer {key}".encode()} if key else {},
            "timeout": httpx.Timeout(timeout, connect=connect),
            # The server batches what it is sent at once, and bounds its own queues.
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=256),
            "trust_env": use_proxies,
        }

    @cached_property
    def _blocking(self) -> httpx.Client:
        return httpx.Client(**self._options)

    @cached_property
    def _async(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**self._options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if "_blocking" in vars(self):
            self._blocking.close()

    async def aclose(self) -> None:
        if "_async" in vars(self):
            await self._async.aclose()

    def get(self, path: str) -> httpx.Response:
        with self._translated_failures():
            response = self._blocking.get(path)
        if not response.is_success:
            raise _error_in(response)
        return response

    @contextmanager
    def post(self, post: Post) -> Iterator[httpx.Response]:
        """A success, whose body is yet to be read."""
        sending = self._blocking.stream("POST", post.path, content=post.body, headers=post.headers)
        with self._translated_failures(), sending as response:
            if not response.is_success:
                response.read()
                raise _error_in(response)
            yield response

    @asynccontextmanager
    async def apost(self, post: Post) -> AsyncIterator[httpx.Response]:
        sending = self._async.stream("POST", post.path, content=post.body, headers=post.headers)
        with self._translated_failures():
            async with sending as response:
                if not response.is_success:
                    await response.aread()
                    raise _error_in(response)
                yield response

    @contextmanager
    def _translated_failures(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            raise errors.DeadlineExceeded(TIMED_OUT) from None
        except httpx.RequestError as error:
            where = self._url.netloc.decode()
            raise Unreachable(f"No answer from {where} ({summarize(error)}).") from error


def parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
        if parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 1) < 2**16:
            return parsed
    except httpx.InvalidURL:
        pass
    shown = redact(url) if "://" in url else url.rpartition("@")[2]
    raise ConfigError(f"The address should be like {DEFAULT_URL}, got {excerpt(shown)}.")


def _error_in(response: httpx.Response) -> ModelyardError:
    try:
        body = response.json()
        error = body.get("error") or body  # multi-model-server's has its message at the top.
        message = error if isinstance(error, str) else error["message"]
    except (ValueError, LookupError, TypeError, AttributeError):  # A proxy's answer.
        message = f"HTTP {response.status_code}: {excerpt(response.text, 200)}"
    return _KINDS.get(response.status_code, ModelyardError)(str(message))
