"""Serve counts handle calls, and one call can carry many requests. This policy counts both."""

from typing import Any

from ray.serve.autoscaling_policy import replica_queue_length_autoscaling_policy
from ray.serve.config import AutoscalingContext

_BACKLOG = "backlog"
# One batch runs while the next one gathers.
_BATCHES_PER_REPLICA = 2


def backlog(open_requests: int, batch_size: int) -> dict[str, float]:
    """A replica's report: how many replicas its requests could keep busy."""
    return {_BACKLOG: open_requests / (_BATCHES_PER_REPLICA * batch_size)}


def by_calls_and_requests(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    by_calls, state = replica_queue_length_autoscaling_policy(context)
    backlogs = (context.aggregated_metrics or {}).get(_BACKLOG, {})
    return max(by_calls, sum(backlogs.values())), state
