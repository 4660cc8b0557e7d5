"""What the gateway needs from whatever runs the models."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any, Protocol

from modelyard.core.calls import Call, Completions, GenerateCall


class ReplicaLost(Exception):
    """The replica died with the call, which may or may not have run."""


class Backend(Protocol):
    """One model's replicas. Cancelling a call, or closing a stream, cancels it there."""

    async def answer(self, calls: Sequence[Call]) -> list[Any]:
        """For each call, its answer or its `ModelyardError`."""

    def stream(self, call: GenerateCall) -> AsyncGenerator[Completions]: ...
