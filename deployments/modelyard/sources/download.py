"""One HTTP download, whose failures name their cause and none of the URL's secrets."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import requests

from modelyard.core.errors import LoadError
from modelyard.sources.meter import Meter
from modelyard.sources.uri import redact

CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 120.0
_CHUNK_BYTES = 1 << 18


class Refused(LoadError):
    """The server answered, but not with the file."""


@contextmanager
def open_url(
    url: str, remedy: str, headers: Mapping[str, str] | None = None
) -> Iterator[requests.Response]:
    """A response of status 200. A failure while its body is read is a `LoadError` too."""
    failure = f"Could not download {redact(url)}"
    try:
        with requests.get(
            url,
            headers={"Accept-Encoding": "identity", **(headers or {})},
            stream=True,
            timeout=(CONNECT_SECONDS, SILENCE_SECONDS),
        ) as response:
            if response.status_code != 200:
                raise Refused(f"{failure}: the server answered {response.status_code}", remedy)
            yield response
    except (requests.RequestException, ValueError) as error:
        # The library's messages quote the whole URL, so they are neither shown nor chained.
        raise LoadError(f"{failure}: {_reason(error)}", remedy) from None


def declared_size(response: requests.Response) -> int | None:
    length = response.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else None


def save(response: requests.Response, target: Path, meter: Meter) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        for chunk in response.iter_content(_CHUNK_BYTES):
            meter.add(file.write(chunk))


def _reason(error: BaseException) -> str:
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke before the end of the file"
    root = error
    while cause := root.__cause__ or root.__context__:
        root = cause
    if isinstance(error, requests.Timeout) or isinstance(root, TimeoutError):
        return "the server did not answer in time"
    if isinstance(root, OSError) and root.strerror:
        return root.strerror
    return type(error).__name__
