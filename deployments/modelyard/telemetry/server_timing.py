"""The `Server-Timing` header of the W3C's specification. docs/tracing.md explains its entries."""

import time

from modelyard.telemetry.timeline import CallRecord, Timeline

_ENTRIES = {"read", "retry", "unanswered", "queue", "preprocess", "compute", "postprocess", "total"}
_ALWAYS = (
    b"read;dur=%.3f, queue;dur=%.3f, preprocess;dur=%.3f, compute;dur=%.3f, "
    b"postprocess;dur=%.3f, total;dur=%.3f"
)


def server_timing(timeline: Timeline) -> bytes:
    """Up to now. Apart from a pipeline's steps, the entries add up to `total`."""
    now, calls = time.monotonic(), timeline.all_calls()
    read = total = now - timeline.started
    queue = preprocess = compute = retry = unanswered = 0.0
    for call in _critical_path(calls, now) if len(calls) > 1 else calls:
        if not call.attempts:
            continue
        first, last = call.attempts[0], call.attempts[-1]
        read = min(read, first.sent - timeline.started)
        retry += last.sent - first.sent
        if last.stages is None:
            unanswered += (call.ended or now) - last.sent
        else:
            queue += last.queue
            preprocess += last.stages[0]
            compute += last.stages[1]
    # The replica's part of it, and writing the answer here.
    postprocess = max(total - read - retry - unanswered - queue - preprocess - compute, 0)
    header = _ALWAYS % (
        *(1000 * read, 1000 * queue, 1000 * preprocess),
        *(1000 * compute, 1000 * postprocess, 1000 * total),
    )
    if not (timeline.steps or retry or unanswered):
        return header
    more = [(_entry_for(name), (step.ended or now) - step.started) for name, step in timeline.steps]
    more += [entry for entry in (("retry", retry), ("unanswered", unanswered)) if entry[1]]
    return "".join(f"{name};dur={1000 * seconds:.3f}, " for name, seconds in more).encode() + header


def _entry_for(step: str) -> str:
    """The config keeps a step's name to the characters of a header's token, without the dot."""
    return f"step.{step}" if step.lower() in _ENTRIES else step


def _critical_path(calls: list[CallRecord], now: float) -> list[CallRecord]:
    """The calls that the request waited for, one after another. Others ran beside them."""
    path, before = [], now
    for call in sorted(calls, key=lambda call: call.ended or now, reverse=True):
        if (call.ended or now) <= before:
            path.append(call)
            before = call.started
    return path
