"""Takes a sample of a model's calls on the event loop, and writes them from a thread."""

import logging
import os.path
import random
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import orjson

from modelyard.config.sampling import CaptureConfig
from modelyard.core.captures import FORMAT_VERSION
from modelyard.core.errors import InvalidRequest, ModelyardError, TooLarge, error_kind
from modelyard.core.status import CaptureStatus
from modelyard.hosting.capture.files import FILES, CaptureFiles
from modelyard.hosting.capture.records import records_of
from modelyard.hosting.exchange import Exchange
from modelyard.telemetry import metrics

logger = logging.getLogger(__name__)

MOST_WAITING = 4096
MOST_WAITING_BYTES = 64 * 2**20
# Calls wait this long to be written together.
GATHER_SECONDS = 0.05
_FLUSH_SECONDS = 5.0
_JSON = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE


class Capture:
    def __init__(self, name: str, config: CaptureConfig) -> None:
        self._name, self._share = name, config.percent / 100
        self._folder = Path(os.path.expanduser(config.path), name).absolute()  # noqa: PTH111
        self._files = CaptureFiles(self._folder, config.max_size)
        self._lock = threading.Lock()
        """Guards what follows. It is never held while the disk is used."""
        self._waiting: list[tuple[float, Exchange]] = []
        self._held = self._held_bytes = 0
        """Of those that wait, and those being written."""
        self._writer: threading.Thread | None = None
        self._counts: Counter[str] = Counter()
        self._error: str | None = None

    @property
    def status(self) -> CaptureStatus:
        with self._lock:
            return CaptureStatus(error=self._error, **self._counts)

    def offer(self, exchange: Exchange) -> None:
        """Returns at once. A request that the model refused would only be refused again."""
        if random.random() >= self._share or isinstance(exchange.answer, InvalidRequest | TooLarge):
            return
        size = exchange.size
        with self._lock:
            is_full = self._held >= MOST_WAITING or self._held_bytes + size > MOST_WAITING_BYTES
            if has_room := not (is_full and self._held):
                self._waiting.append((time.time(), exchange))
                self._held, self._held_bytes = self._held + 1, self._held_bytes + size
                if self._writer is None:
                    writer = threading.Thread(target=self._write_all, name="capture", daemon=True)
                    writer.start()
                    self._writer = writer
        if not has_room:
            self._count("dropped")

    def flush(self) -> None:
        """Blocks until what waits is written, or the disk has had its chance."""
        if writer := self._writer:
            writer.join(_FLUSH_SECONDS)

    def _write_all(self) -> None:
        while True:
            time.sleep(GATHER_SECONDS)
            with self._lock:
                taken, self._waiting = self._waiting, []
                count, size = self._held, self._held_bytes
                if not taken:
                    self._writer = None
                    return
            self._write(taken)
            with self._lock:
                self._held, self._held_bytes = self._held - count, self._held_bytes - size

    def _write(self, taken: Iterable[tuple[float, Exchange]]) -> None:
        lines, requests = bytearray(), 0
        for ended, exchange in taken:
            if (own := self._encoded(ended, exchange)) is None:
                continue
            if len(lines) + len(own) > self._files.file_bytes:
                self._append(lines, requests)
                lines, requests = bytearray(), 0
            lines += own
            requests += 1
        if requests:
            self._append(lines, requests)

    def _encoded(self, ended: float, exchange: Exchange) -> bytearray | None:
        model, _, answer, seconds = exchange
        has_failed = isinstance(answer, ModelyardError)
        shared = {
            "capture": FORMAT_VERSION,
            "time": f"{datetime.fromtimestamp(ended, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            "model": self._name,
            "version": model.version,
            "request": secrets.token_hex(8),
            "seconds": round(seconds, 6),
            "task": exchange.task,
        } | ({"error": error_kind(answer)} if has_failed else {})
        lines = bytearray()
        try:
            rows, records = records_of(exchange)
            for row, record in enumerate(records):
                lines += orjson.dumps(shared | {"row": row, "rows": rows} | record, option=_JSON)
                if len(lines) > self._files.file_bytes:
                    why = f"A request's records take over 1/{FILES} of capture.max_size."
                    self._count("dropped", error=why)
                    return None
                time.sleep(0)  # Otherwise the event loop would wait 5 ms for the GIL.
        except Exception as error:  # Its message might quote the request.
            self._count("failed", error=f"A request has no record: {type(error).__name__}.")
            return None
        return lines

    def _append(self, lines: bytearray, requests: int) -> None:
        try:
            self._files.append(bytes(lines))
        except Exception as error:
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            self._count("failed", requests, f"Could not write in {self._folder}: {cause}.")
        else:
            self._count("written", requests)

    def _count(self, outcome: str, requests: int = 1, error: str | None = None) -> None:
        metrics.series(metrics.CAPTURED_REQUESTS, self._name, outcome).inc(requests)
        if error and error != self._error:
            logger.warning("%s: Capture: %s", self._name, error)
        with self._lock:
            self._counts[outcome] += requests
            if error or outcome == "written":
                self._error = error
