"""What a pool and its worker process say to each other, over a socket pair."""

import asyncio
import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.status import HostStatus
from modelyard.telemetry.exposition import Snapshot

CANCEL = "cancel"
STREAM = "stream"
_HEADER_BYTES = 8


class Order(NamedTuple):
    """To load a model. Calls name it by `key`, since its successor may be loaded beside it."""

    key: int
    name: str
    config: ModelConfig
    limits: Limits
    gpu: float
    metric_label: str
    largest_file_bytes: int
    files_stamp: int


@dataclass(frozen=True)
class Loaded:
    status: HostStatus
    bytes: int
    is_stateful: bool


@dataclass(frozen=True)
class Vitals:
    used_bytes: int
    faults: dict[int, str]
    """By key, why a model has stopped working."""
    statuses: dict[int, HostStatus]
    metrics: Snapshot


class Channel:
    """A request is `(number, method, arguments)`, and each reply to it `(number, value)`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, *message: object) -> None:
        """It does not wait. What is in flight is bounded by the ingress's queues."""
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        if not self._writer.is_closing():
            self._writer.write(len(body).to_bytes(_HEADER_BYTES) + body)

    async def receive(self) -> Any:
        """None once the other side has gone."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_HEADER_BYTES))
            return pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    def close(self) -> None:
        self._writer.transport.abort()
