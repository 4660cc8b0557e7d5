"""What the gateway needs from whatever runs the models."""

from collections.abc import AsyncGenerator, Callable, Sequence
from typing import NamedTuple, Protocol

from modelyard.core.calls import Call, Completions, GenerateCall, Reply
from modelyard.core.status import ModelStatus, PoolStatus
from modelyard.telemetry.exposition import Snapshot


class ReplicaLost(Exception):
    """The replica died with the call, which may or may not have run."""


class Backend(Protocol):
    """One model's replicas. Cancelling a call, or closing a stream, cancels it there."""

    async def answer(self, calls: Sequence[Call]) -> list[Reply]: ...

    def stream(self, call: GenerateCall) -> AsyncGenerator[Completions]: ...


class Observer(NamedTuple):
    """Reads what replicas say of themselves, without calling them. Each function blocks."""

    statuses: Callable[[], dict[str, ModelStatus]]
    snapshots: Callable[[], dict[str, Snapshot]]
    warnings: Callable[[], list[str]] = list
    pools: Callable[[], dict[str, PoolStatus]] = dict
