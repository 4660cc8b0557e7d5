"""Shares this replica's metrics, so that any ingress replica can answer for the whole cluster."""

import logging
import threading
import time
from collections.abc import Callable

from modelyard.config.applications import MODEL_NAME, POOL_NAME
from modelyard.serve.replica_store import Author, ReplicaStore, read_notes
from modelyard.telemetry.exposition import Snapshot, take_snapshot

logger = logging.getLogger(__name__)

POST_SECONDS = 1.0


class MetricsStore:
    def __init__(self, of_children: Callable[[], Snapshot] = list) -> None:
        self._of_children = of_children
        self._store = ReplicaStore[Snapshot]("metrics")
        self._posted: Snapshot | None = None
        # An older snapshot must never land after a newer one: a counter would seem to reset.
        self._posting = threading.Lock()
        threading.Thread(target=self._keep_posting, name="metrics", daemon=True).start()

    def read(self) -> dict[str, Snapshot]:
        self._post()
        return {one.replica: note for one, note in read_notes("metrics", self._is_ours).items()}

    def _is_ours(self, author: Author) -> bool:
        stands_alone = author.deployment in (MODEL_NAME, POOL_NAME)
        return stands_alone or author.application == self._store.author.application

    def _post(self) -> None:
        with self._posting:
            if (snapshot := take_snapshot() + self._of_children()) != self._posted:
                self._store.post(snapshot)
                self._posted = snapshot

    def _keep_posting(self) -> None:
        while True:
            time.sleep(POST_SECONDS)
            try:
                self._post()
            except Exception:
                logger.warning("Metrics could not be posted: Ray's control plane is unreachable.")


MetricsBoard = MetricsStore  # its released name
