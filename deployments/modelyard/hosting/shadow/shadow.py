"""Runs copies one at a time, each after its live call has been answered, and none waits for it."""

import asyncio
import contextvars
import random
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol

from modelyard.comparison import Tolerances
from modelyard.config.schema import ModelConfig
from modelyard.core.calls import Call, GenerateCall
from modelyard.core.errors import ModelyardError, error_kind, summarize
from modelyard.core.status import ShadowStatus
from modelyard.hosting.exchange import Exchange
from modelyard.hosting.host import ModelHost
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.hosting.shadow.agreement import Agreement
from modelyard.hosting.shadow.pressure import Pressure
from modelyard.telemetry import metrics

MOST_WAITING = 32
MOST_WAITING_BYTES = 64 * 2**20
# For the live answer to leave the process first.
HEAD_START_SECONDS = 0.002
# A smaller answer is compared on the event loop: a thread would cost more than it saves.
_INLINE_BYTES = 16_384
_INLINE_ROWS = 4


class Runner(Protocol):
    """Runs the candidate's calls, on threads that no live version uses."""

    @property
    def is_running(self) -> bool: ...

    async def answer(self, model: LoadedModel, call: Call) -> object: ...

    def check_health(self) -> None: ...


class Shadow:
    """Used on one event loop, except for `status` and `close`."""

    def __init__(
        self, host: ModelHost[LoadedModel], config: ModelConfig, batch_size: int, runner: Runner
    ) -> None:
        assert config.shadow
        self._host, self._config, self._runner = host, config.shadow, runner
        self._tolerances = Tolerances(**config.shadow.tolerances.model_dump(exclude_none=True))
        self._pressure = Pressure(batch_size if config.batching else 1)
        self._waiting: deque[tuple[Exchange, int]] = deque()
        self._running: asyncio.Task[None] | None = None
        self._timer: asyncio.Timeout | None = None
        self._is_shed = False
        # A candidate whose files are replaced starts with a clean record.
        self._agreements = weakref.WeakKeyDictionary[LoadedModel, Agreement]()

    @property
    def status(self) -> ShadowStatus:
        status = ShadowStatus(self._config.version, self._config.percent, self._obstacle())
        with suppress(ModelyardError), self._host.lease(self._config.version) as candidate:
            return self._agreement(candidate).fill(status)
        return status

    @contextmanager
    def live(self, call: Call) -> Iterator[None]:
        """Around each live call."""
        is_resumed = isinstance(call, GenerateCall) and bool(call.requests[0].already_generated)
        if call.repeated or is_resumed:
            self._pressure.note_crash()
        if self._pressure.count(1) or call.repeated or is_resumed:
            self._shed()
        try:
            yield
        finally:
            self._pressure.count(-1)

    def offer(self, live: Exchange) -> None:
        """Returns at once."""
        if random.random() * 100 >= self._config.percent or isinstance(live.answer, Exception):
            return
        if live.model.version == self._config.version or self._obstacle():
            return
        size, waiting = live.size, self._waiting
        is_full = len(waiting) >= MOST_WAITING or (
            waiting and size + sum(one for _, one in waiting) > MOST_WAITING_BYTES
        )
        if is_full or not self._pressure.has_room():
            self._count_drop()
            return
        waiting.append((live, size))
        if self._running is None or self._running.done():
            # In a context of its own, or it would be logged, traced and cancelled as this request.
            self._running = asyncio.create_task(self._run_all(), context=contextvars.Context())

    def close(self) -> None:
        if task := self._running:
            with suppress(RuntimeError):  # The loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)

    def _obstacle(self) -> str | None:
        """Why no copy can be made."""
        number = self._config.version
        if why := self._host.why_absent(number):
            return why
        models = self._host.models
        if stateful := [one.version for one in models if one.is_stateful]:
            return f"It is refused, because version {max(stateful)} is stateful or random."
        try:
            self._runner.check_health()
            for model in models:
                if model.version == number:
                    model.check_health()
        except Exception as error:
            return f"Version {number} has stopped working: {summarize(error)}"
        return None

    def _shed(self) -> None:
        """Ends the copy that is running, as soon as its batch or step has."""
        if self._timer and not self._is_shed and not self._timer.expired():
            self._is_shed = True
            self._timer.reschedule(asyncio.get_running_loop().time())

    async def _run_all(self) -> None:
        while self._waiting:
            await asyncio.sleep(HEAD_START_SECONDS)
            live, _ = self._waiting.popleft()
            if self._runner.is_running or not self._pressure.has_room():
                self._count_drop()
                continue
            with ExitStack() as stack:
                try:
                    candidate = stack.enter_context(self._host.lease(self._config.version))
                except ModelyardError:  # It has been unloaded meanwhile.
                    continue
                await self._run(candidate, live)

    async def _run(self, candidate: LoadedModel, live: Exchange) -> None:
        started, self._is_shed = time.monotonic(), False
        try:
            try:
                async with asyncio.timeout(self._host.limits.deadline_seconds) as self._timer:
                    answer = await self._runner.answer(candidate.for_copies(), live.call)
            finally:
                self._timer = None
                self._pressure.note_copy(seconds := time.monotonic() - started)
            metrics.series(metrics.SHADOW_SECONDS, *candidate.metric_labels).observe(seconds)
            compare = self._agreement(candidate).compare
            if live.size < _INLINE_BYTES and live.call.rows <= _INLINE_ROWS:
                self._count(candidate, compare(live, answer))
            else:
                self._count(candidate, await asyncio.to_thread(compare, live, answer))
        except TimeoutError:
            if self._is_shed:
                self._count(candidate, "dropped")
            else:
                self._count(candidate, "failed", "DeadlineExceeded")
        except Exception as error:
            # The kind alone: a message may quote the request.
            self._count(candidate, "failed", error_kind(error))

    def _agreement(self, candidate: LoadedModel) -> Agreement:
        if (found := self._agreements.get(candidate)) is None:
            found = self._agreements.setdefault(candidate, Agreement(self._tolerances))
        return found

    def _count_drop(self) -> None:
        with suppress(ModelyardError), self._host.lease(self._config.version) as candidate:
            self._count(candidate, "dropped")

    def _count(self, candidate: LoadedModel, outcome: str, failure: str | None = None) -> None:
        self._agreement(candidate).count(outcome, failure)
        labels = candidate.name, str(candidate.version), outcome
        metrics.series(metrics.SHADOW_REQUESTS, *labels).inc()
