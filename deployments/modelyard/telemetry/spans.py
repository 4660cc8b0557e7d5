"""Writes an ended request's timeline as OpenTelemetry spans.

Only the ingress does, from the durations that come back with each answer. So a call keeps its own
trace when it is coalesced or batched, and a replica that dies takes no span with it.
"""

import threading
import time
from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.metadata import version

from opentelemetry import propagate
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from modelyard.telemetry.timeline import Attempt, CallRecord, Timeline

FLUSH_SECONDS = 2.0

_EXPORTERS = {
    "http/protobuf": ("opentelemetry.exporter.otlp.proto.http.trace_exporter", "OTLPSpanExporter"),
    "grpc": ("opentelemetry.exporter.otlp.proto.grpc.trace_exporter", "OTLPSpanExporter"),
    "console": ("opentelemetry.sdk.trace.export", "ConsoleSpanExporter"),
}
# By the conventions, a server's span is not an error when the fault is its client's.
_CLIENTS_FAULTS = {"InvalidRequest", "Unauthorized", "NotFound", "TooLarge", "Overloaded"}

Attributes = Mapping[str, str | int]


class SpanWriter:
    """The SDK reads the other variables. It exports on a thread, from a queue that drops."""

    def __init__(self, exporters: Iterable[str]) -> None:
        named = OTELResourceDetector().detect().attributes.get(SERVICE_NAME)
        resource = Resource.create({} if named else {SERVICE_NAME: "modelyard"})
        # The global provider is Ray's to set. A shutdown at exit would wait for a dead collector.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for module, name in map(_EXPORTERS.__getitem__, exporters):
            exporter = getattr(import_module(module), name)()
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("modelyard", version("modelyard"))

    def write(self, timeline: Timeline, model: str) -> None:
        """`model` is empty if the request named none that is served."""
        if timeline.origin is None or timeline.ended is None:
            return
        name, headers, attributes = timeline.origin
        attributes["modelyard.operation"] = timeline.operation
        if model:
            attributes["modelyard.model"] = model
        caller = None if headers is None else propagate.extract(headers, Context())
        trace = _Trace(self._tracer, timeline.ended)
        root = trace.start(name, caller, timeline.started, attributes, SpanKind.SERVER)
        if root.is_recording():
            trace.add_children(timeline, set_span_in_context(root))
            trace.end(root, timeline.ended, timeline.error, timeline.error in _CLIENTS_FAULTS)

    def flush(self) -> None:
        """Blocks for at most `FLUSH_SECONDS`. The SDK ignores a timeout of its own."""
        flushing = threading.Thread(target=self._provider.force_flush, name="spans", daemon=True)
        flushing.start()
        flushing.join(FLUSH_SECONDS)


class _Trace:
    def __init__(self, tracer: Tracer, ended: float) -> None:
        self._tracer, self._ended = tracer, ended
        self._epoch_ns = time.time_ns() - time.monotonic_ns()

    def start(
        self,
        name: str,
        parent: Context | None,
        at: float,
        attributes: Attributes | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        return self._tracer.start_span(name, parent, kind, attributes, start_time=self._ns(at))

    def end(self, span: Span, at: float, error: str | None = None, excused: bool = False) -> None:
        if error:
            span.set_attribute("error.type", error)
            if not excused:
                span.set_status(StatusCode.ERROR)
        span.end(self._ns(at))

    def add_children(self, timeline: Timeline, parent: Context) -> None:
        for name, step in timeline.steps:
            span = self.start(f"step {name}", parent, step.started)
            self.add_children(step, set_span_in_context(span))
            self.end(span, step.ended or self._ended, step.error)
        for call in timeline.calls:
            for number, attempt in enumerate(call.attempts, 1):
                self._add_attempt(call, attempt, number, parent)

    def _add_attempt(
        self, call: CallRecord, attempt: Attempt, number: int, parent: Context
    ) -> None:
        attributes: dict[str, str | int] = {
            "modelyard.model": call.model,
            "modelyard.attempt": number,
        }
        if attempt.stages:
            *_, calls_together, process = attempt.stages
            attributes |= {
                "modelyard.coalesced_calls": calls_together,
                "modelyard.replica": process,
            }
            if call.version is not None:
                attributes["modelyard.version"] = call.version
        if not (attempt.lost or call.succeeded or call.error):
            attributes["modelyard.cancelled"] = True
        name, ended = f"{call.operation} {call.model}", attempt.lost or call.ended or self._ended
        span = self.start(name, parent, attempt.sent, attributes, SpanKind.CLIENT)
        self._add_stages(attempt, ended, set_span_in_context(span))
        self.end(span, ended, "ReplicaLost" if attempt.lost else call.error)

    def _add_stages(self, attempt: Attempt, ended: float, parent: Context) -> None:
        """Their lengths are measured. They are laid end to end, though they may have alternated."""
        if attempt.stages is None:
            return
        preprocess, compute, postprocess, batch_rows, *_ = attempt.stages
        stages: list[tuple[str, float, Attributes]] = [
            ("queue", attempt.queue, {}),
            ("preprocess", preprocess, {}),
            ("compute", compute, {"modelyard.batch_size": batch_rows} if batch_rows else {}),
            ("postprocess", postprocess, {}),
        ]
        at = attempt.sent
        for name, seconds, attributes in stages:
            if seconds:
                span = self.start(name, parent, at, attributes)
                self.end(span, at := min(at + seconds, ended))

    def _ns(self, at: float) -> int:
        return self._epoch_ns + int(at * 1e9)
