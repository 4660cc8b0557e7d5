"""Batch sizes and replicas, from the cluster's metrics before and after a level."""

import time
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from modelyard.client.connection import Connection
from modelyard.core.errors import ModelyardError

# Replicas post their metrics each second, and a pool's workers a little later.
SETTLE_SECONDS = 1.6
_ROWS, _BATCHES = "modelyard_batch_size_sum", "modelyard_batch_size_count"
_REPLICAS = "modelyard_replicas"

_Series = tuple[str, frozenset[tuple[str, str]]]


class Reading(NamedTuple):
    batch_size: float | None = None
    replicas: int | None = None


class ServerSide:
    def __init__(self, connection: Connection, model: str, label: str) -> None:
        """`label` is the model's name in histograms, which for a pool's model is the pool's."""
        self._connection, self._model, self._label = connection, model, label
        self._last = self._fetch()

    def since_last(self) -> Reading:
        time.sleep(SETTLE_SECONDS)
        before, self._last = self._last, self._fetch()
        if before is None or self._last is None:
            return Reading()
        # Series by series, since a replica that has gone takes its counts with it.
        rows, batches = (
            sum(value - before.get(key, 0) for key, value in self._last.items() if key[0] == name)
            for name in (_ROWS, _BATCHES)
        )
        replicas = [int(value) for (name, _), value in self._last.items() if name == _REPLICAS]
        return Reading(rows / batches if batches > 0 else None, max(replicas, default=None))

    def _fetch(self) -> dict[_Series, float] | None:
        """A level's own figures are worth having even if these cannot be read."""
        try:
            lines = self._connection.get("/metrics").text.splitlines()
            wanted = "\n".join(one for one in lines if one.startswith((_ROWS, _BATCHES, _REPLICAS)))
            return {
                (sample.name, frozenset(sample.labels.items())): sample.value
                for family in text_string_to_metric_families(wanted)
                for sample in family.samples
                if sample.labels.get("model") in (self._model, self._label)
            }
        except (ModelyardError, ValueError):
            return None
