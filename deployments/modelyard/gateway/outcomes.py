"""Accounts for each request as it ends, whether or not it reached a model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from modelyard.core.errors import ModelyardError, error_kind
from modelyard.gateway.route_table import RouteTable
from modelyard.telemetry import metrics
from modelyard.telemetry.timeline import Origin, Timeline
from modelyard.telemetry.tracing import start_tracing


class Outcomes:
    def __init__(self, routes: RouteTable) -> None:
        self._routes = routes
        self.warnings: list[str] = []
        self._spans = start_tracing(self.warnings)
        self.is_tracing = self._spans is not None

    def end(self, timeline: Timeline) -> None:
        timeline.ended = time.monotonic()
        if timeline.error:
            self._count_failure(timeline, timeline.error)
        # Here and not in the route, since an answer can still fail on its way to the client.
        for call in timeline.all_calls() if timeline.steps or not timeline.error else ():
            if call.succeeded and call.ended and call.operation != "describe":
                histogram = metrics.series(metrics.SUCCESS_SECONDS, *call.histogram_labels)
                histogram.observe(call.ended - call.started)
        if self._spans:
            self._spans.write(timeline, self._served_name(timeline.model))

    @contextmanager
    def of_handle_call(self, operation: str, model: object = None) -> Iterator[None]:
        timeline = Timeline(operation)
        timeline.model = model
        if self.is_tracing:
            timeline.origin = Origin(f"handle {operation}", None, {})
        try:
            yield
        except Exception as error:
            timeline.error = error_kind(error)
            raise
        finally:
            self.end(timeline)

    def flush(self) -> None:
        """Before the process ends. It blocks, briefly."""
        if self._spans:
            self._spans.flush()

    def _count_failure(self, timeline: Timeline, kind: str) -> None:
        """A route has counted every call that it took, and the failures of those."""
        if any(call.error for call in timeline.all_calls()):
            return
        failed = next((step for _, step in timeline.steps if step.error), timeline)
        if answered := [call for call in failed.calls if call.operation == failed.operation]:
            labels = answered[-1].labels
        else:
            labels = self._served_name(failed.model), "", failed.operation
            metrics.series(metrics.REQUESTS, *labels).inc()
        metrics.series(metrics.ERRORS, *labels, kind).inc()

    def _served_name(self, model: object) -> str:
        """Empty for any other, or each mistyped name would add series for good."""
        if not isinstance(model, str):
            return ""
        try:
            return self._routes.named(model)[0].name
        except ModelyardError:
            return ""
