"""Every process's metrics as one page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from modelyard.core.status import ModelStatus
from modelyard.telemetry.metrics import REGISTRY

Snapshot = list[Metric]


def take_snapshot() -> Snapshot:
    families = list(REGISTRY.collect())
    for family in families:
        family.samples = [s for s in family.samples if not s.name.endswith("_created")]
    return families


def labelled(snapshot: Snapshot, **labels: str) -> Iterator[Metric]:
    for family in snapshot:
        copy = Metric(family.name, family.documentation, family.type)
        copy.samples = [one._replace(labels=one.labels | labels) for one in family.samples]
        yield copy


@dataclass(frozen=True)
class ClusterMetrics:
    """Each replica keeps its own series: a sum would fall when one dies, and read as a reset."""

    snapshots: Mapping[str, Snapshot]
    statuses: Mapping[str, ModelStatus]

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        merged: dict[str, Metric] = {}
        for replica, snapshot in self.snapshots.items():
            for family in labelled(snapshot, replica=replica):
                if merged.setdefault(family.name, family) is not family:
                    merged[family.name].samples += family.samples
        yield from merged.values()
        yield from self._status_gauges()

    def _status_gauges(self) -> Iterator[Metric]:
        replicas = GaugeMetricFamily(
            "modelyard_replicas", "Replicas that serve a version.", labels=["model", "version"]
        )
        states = GaugeMetricFamily(
            "modelyard_model_state", "1 for the state a model is in.", labels=["model", "state"]
        )
        changes = GaugeMetricFamily(
            "modelyard_change_state",
            "1 for the state of a change that has not taken over yet.",
            labels=["model", "state"],
        )
        for name, status in self.statuses.items():
            if status.change:
                changes.add_metric([name, status.change.state], 1)
            states.add_metric([name, status.state], 1)
            for version in status.versions:
                count = sum(version in replica.host.versions for replica in status.replicas)
                replicas.add_metric([name, str(version)], count)
            if not status.versions:
                replicas.add_metric([name, ""], 0)
        yield from (replicas, states, changes)
