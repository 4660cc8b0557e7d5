"""Sends one request, and records how it went. Whatever is done here is paid for every request."""

import time
from collections.abc import Mapping
from functools import cache
from typing import Self

import aiohttp
import orjson
from yarl import URL

from modelyard.client.connection import Post
from modelyard.core.errors import excerpt, summarize
from modelyard.load.run import Run

TIMEOUT_SECONDS = 300.0
# Without a pause, a client of a server that is down would only measure its own speed.
RECONNECT_SECONDS = 0.1
_ERROR_EVENT, _LAST_EVENT = b'data: {"error"', b"data: [DONE]"


class Sender:
    """An async context manager. It opens a connection whenever none is idle, and never retries."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT_SECONDS,
        keep_alive: bool = True,
        keep_answers: bool = False,
    ) -> None:
        self._address = cache(lambda path: URL(url.rstrip("/") + path, encoded=True))
        self._timeout, self._keep_answers = timeout, keep_answers
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=not keep_alive),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._session.close()

    async def send(self, post: Post, run: Run, since: float) -> float:
        """Latency counts from `since`, by `perf_counter`. Gives how long to hold back the next."""
        try:
            async with self._session.post(
                self._address(post.path),
                data=post.body,
                headers=post.headers,
                allow_redirects=False,
            ) as response:
                body = await response.content.readany()
                first = time.perf_counter() - since
                if not response.content.at_eof():
                    body += await response.content.read()
        except TimeoutError:
            cause = f"No whole answer came within {self._timeout:g} s."
            run.add_failure("timeout", cause, time.perf_counter() - since)
            return 0
        except aiohttp.ClientError as error:
            run.add_failure("connection", summarize(error), time.perf_counter() - since)
            return RECONNECT_SECONDS
        seconds, headers = time.perf_counter() - since, response.headers
        if not 200 <= response.status < 300:
            run.add_failure(str(response.status), _message_in(body), seconds)
            wait = headers.get("Retry-After", "")
            return float(wait) if wait.isdecimal() else 0
        if headers.get("Content-Type", "").startswith("text/event-stream"):
            if fault := _fault_in_stream(body):
                run.add_failure("stream", fault, seconds)
                return 0
            run.first_token_latencies.append(first)
            _count_tokens(body, run, seconds - first)
        run.starts.append(since)
        run.latencies.append(seconds)
        if timing := headers.get("Server-Timing"):
            run.server_timings.append(timing)
        if self._keep_answers:
            run.answers.append(body)
        return 0


def _message_in(body: bytes) -> str:
    try:
        error = orjson.loads(body)["error"]
        return str(error if isinstance(error, str) else error["message"])
    except (ValueError, LookupError, TypeError):  # A proxy's answer, not the ingress's.
        return excerpt(body.decode(errors="replace"), 200)


def _fault_in_stream(body: bytes) -> str | None:
    """A stream has status 200 however it ends. A text's own quotes are escaped, so never match."""
    if (start := body.find(_ERROR_EVENT)) >= 0:
        return _message_in(body[start:].partition(b"\n")[0].removeprefix(b"data: "))
    return None if _LAST_EVENT in body[-32:] else "The stream broke off before its end."


def _count_tokens(body: bytes, run: Run, seconds_after_first: float) -> None:
    """By the usage in the last event, if there is one: an event may hold several tokens."""
    events = body[: body.rfind(_LAST_EVENT)].rstrip()
    try:
        usage = orjson.loads(events.rpartition(b"\n")[2].removeprefix(b"data: "))["usage"]
        read, written = usage["prompt_tokens"], usage["completion_tokens"]
    except (ValueError, LookupError, TypeError):
        return
    run.prompt_tokens += read
    run.completion_tokens += written
    run.cached_tokens += (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    if written > 1:
        run.token_gaps.append(seconds_after_first / (written - 1))
