"""What this process counts. docs/operations.md says what each metric means."""

from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

REGISTRY = CollectorRegistry()

_MODEL = ("model", "version")
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, "modelyard", registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(name, meaning, labels, "modelyard", registry=REGISTRY)


def _histogram(name: str, meaning: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
    return Histogram(name, meaning, _MODEL, "modelyard", registry=REGISTRY, buckets=buckets)


@cache
def series(metric: Counter | Histogram, *labels: str) -> Any:
    """`metric.labels`, for what is counted at every request: that checks and locks each time."""
    return metric.labels(*labels)


# At the ingress.
REQUESTS = _counter("requests", "Requests that have ended, in any way.", *_MODEL, "operation")
ERRORS = _counter("errors", "Requests that failed.", *_MODEL, "operation", "kind")
REQUEST_SECONDS = _histogram("request_seconds", "Time from the gateway to the answer.")
SUCCESS_SECONDS = _histogram("success_seconds", "The same, of the requests that succeeded.")
RETRIES = _counter("retries", "Requests sent again because their replica died.", "model")
OPEN_REQUESTS = _gauge("open_requests", "Requests waiting or running.", "model")

# At the replicas.
QUEUE_SECONDS = _histogram("queue_seconds", "Time waited in a replica for a batch or a slot.")
COMPUTE_SECONDS = _histogram("compute_seconds", "Time to run a batch, or spent in a slot.")
BATCH_SIZE = _histogram(
    "batch_size",
    "Rows gathered for a batch, or slots in use as a completion begins.",
    tuple(2**power for power in range(11)),
)
BATCH_MISMATCHES = _counter(
    "batch_mismatches", "Batches that gave a row another answer than it gets alone.", *_MODEL
)
FIRST_TOKEN_SECONDS = _histogram(
    "time_to_first_token_seconds", "Time in a replica before a completion's first token."
)
TOKENS = _counter("tokens", "Tokens read and written.", *_MODEL, "kind")
SHADOW_REQUESTS = _counter("shadow_requests", "Sampled for a shadow.", *_MODEL, "outcome")
SHADOW_SECONDS = _histogram("shadow_seconds", "Time that a shadow took to answer a copy.")
CAPTURED_REQUESTS = _counter("captured_requests", "Sampled for capture.", "model", "outcome")

# At a pool's replicas.
POOL_LOAD_SECONDS = Histogram(
    *("pool_load_seconds", "Time to load a model.", ["pool"], "modelyard"),
    registry=REGISTRY,
    buckets=_SECONDS,
)
POOL_EVICTIONS = _counter("pool_evictions", "Models unloaded to make room.", "pool")
POOL_RESTARTS = _counter("pool_restarts", "Workers that died, or were replaced.", "pool", "cause")
POOL_LOADED = _gauge("pool_loaded_models", "Models that are loaded.", "pool")
POOL_MEMORY = _gauge("pool_memory_bytes", "The workers' memory, less their imports.", "pool")
