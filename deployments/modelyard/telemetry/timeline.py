"""What happened to one request at the ingress, and when. Times are on `time.monotonic`.

The `Server-Timing` header, the spans and the metrics of its outcome are all made from this.
"""

import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from modelyard.core.timing import Stages, Stopwatch

_NO_WORK = Stopwatch().read()


class Attempt:
    """One sending of a call to a replica."""

    stages: Stages | None = None
    """None until something comes back."""
    answered = queue = 0.0
    """Both as of a stream's first part: a slow reader delays the later ones."""
    lost: float | None = None
    """When its replica was found dead."""

    def __init__(self) -> None:
        self.sent = time.monotonic()

    def note_answer(self, stages: Stages | None) -> None:
        if self.stages is None:
            preprocess, compute, postprocess = (stages or _NO_WORK)[:3]
            self.answered = time.monotonic()
            self.queue = max(self.answered - self.sent - preprocess - compute - postprocess, 0)
        self.stages = stages or self.stages or _NO_WORK


class CallRecord:
    """One call to a model. It has no attempt if the gateway refused it."""

    version: int | None = None
    ended: float | None = None
    succeeded = False
    error: str | None = None
    """Its kind. A call that was cancelled has neither this nor success."""
    histogram_labels: tuple[str, str]

    def __init__(self, model: str, operation: str) -> None:
        self.model, self.operation = model, operation
        self.started = time.monotonic()
        self.attempts: list[Attempt] = []
        if timeline := current.get():
            timeline.calls.append(self)

    def begin_attempt(self) -> Attempt:
        self.attempts.append(attempt := Attempt())
        return attempt

    @property
    def labels(self) -> tuple[str, str, str]:
        return self.model, "" if self.version is None else str(self.version), self.operation


class Origin(NamedTuple):
    """How a request came, for its span."""

    name: str
    headers: Mapping[str, str] | None
    """With names in lower case. A call by the Python handle has none."""
    attributes: dict[str, str | int]


class Timeline:
    """Of a request, or of a step of a pipeline."""

    model: object = None
    """As the client wrote it, so it may be anything."""
    error: str | None = None
    """Its kind, and never its message, which may quote a prompt."""
    ended: float | None = None
    origin: Origin | None = None
    """Set only while spans are exported."""
    steps: Sequence[tuple[str, "Timeline"]] = ()
    """Without those that were skipped."""

    def __init__(self, operation: str) -> None:
        """It becomes the `current` one of this task."""
        self.operation = operation
        self.started = time.monotonic()
        self.calls: list[CallRecord] = []
        current.set(self)

    def all_calls(self) -> list[CallRecord]:
        if not self.steps:
            return self.calls
        return [*self.calls, *(call for _, step in self.steps for call in step.calls)]


current = ContextVar[Timeline | None]("timeline", default=None)


def note_model(model: object) -> None:
    """So that a request that is refused before it reaches its model is counted as that model's."""
    if timeline := current.get():
        timeline.model = model


def note_error(kind: str) -> None:
    """For a failure that is answered where it is caught."""
    if timeline := current.get():
        timeline.error = kind


def begin_step(name: str, operation: str, model: str) -> Timeline:
    """Call it in the step's own task."""
    request, step = current.get(), Timeline(operation)
    step.model = model
    if request:
        request.steps = [*request.steps, (name, step)]
    return step
