"""The load generator of `modelyard bench` and of the benchmarks. It knows nothing of models."""

from modelyard.load.run import Run, percentile_ms
from modelyard.load.schedules import at_rate, with_concurrency
from modelyard.load.sender import Sender

__all__ = ["Run", "Sender", "at_rate", "percentile_ms", "with_concurrency"]
