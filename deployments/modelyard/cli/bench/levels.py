"""The figures of one level of load, and whether they are within a limit."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from modelyard.load import Run, percentile_ms
from modelyard.load.effort import Effort

PERCENTILES = (50, 90, 95, 99)
# With fewer, there is more than one chance in 20 that no sample reaches the true p99.
ENOUGH_FOR_P99 = 300
_TIMED_SAMPLES = 5000
_TIMING = re.compile(r"([^\s,;]+);dur=(\d+(?:\.\d+)?)")
# Latency that rises this much with each second means that this share of the requests piles up.
_GROWTH = 0.03

Spread = dict[str, float]
"""In milliseconds: `mean`, `max`, and `p50` and so on."""


class Load(NamedTuple):
    """One of the two."""

    concurrency: int | None = None
    rate: float | None = None

    def __str__(self) -> str:
        return f"{self.concurrency:,} at once" if self.concurrency else f"{self.rate:,g}/s"


@dataclass
class Level:
    """As `--json` gives it. Latencies and throughput are of successes alone."""

    concurrency: int | None
    rate: float | None
    seconds: float
    answers: int
    throughput: float
    latency_ms: Spread | None
    errors: dict[str, int] = field(default_factory=dict)
    error_causes: dict[str, str] = field(default_factory=dict)
    few_samples: bool = False
    backlog_grew: bool = False
    first_token_ms: Spread | None = None
    token_gap_ms: Spread | None = None
    tokens_per_second: float | None = None
    tokens: dict[str, int] | None = None
    server_ms: dict[str, float] = field(default_factory=dict)
    batch_size: float | None = None
    replicas: int | None = None
    generator_cpu: float = 0.0
    generator_delay_ms: float = 0.0
    generator_limit: str | None = None
    interrupted: bool = False

    @property
    def load(self) -> Load:
        return Load(self.concurrency, self.rate)


def level_of(load: Load, run: Run, effort: Effort) -> Level:
    # A generator that falls behind its schedule may still be quick to read each answer.
    effort = Effort(effort.cpu, max(effort.delay_seconds, run.mean_lag))
    level = Level(
        *load,
        seconds=run.seconds,
        answers=len(run.latencies),
        throughput=run.rate,
        latency_ms=_spread(run.latencies),
        errors=run.errors,
        error_causes=dict(run.causes),
        few_samples=len(run.latencies) < ENOUGH_FOR_P99,
        backlog_grew=load.rate is not None and _backlog_grew(run),
        first_token_ms=_spread(run.first_token_latencies),
        token_gap_ms=_spread(run.token_gaps),
        server_ms=_mean_timings(run.server_timings),
        generator_cpu=effort.cpu,
        generator_delay_ms=1000 * effort.delay_seconds,
    )
    if run.prompt_tokens:
        level.tokens_per_second = run.completion_tokens / run.seconds
        level.tokens = {
            "prompt": run.prompt_tokens,
            "cached": run.cached_tokens,
            "completion": run.completion_tokens,
        }
    if run.unsent_for_time:
        level.generator_limit = f"it could not send {run.unsent_for_time:,} requests in time"
    elif run.latencies:
        level.generator_limit = effort.why_it_is_the_limit(statistics.fmean(run.latencies))
    return level


@dataclass(frozen=True)
class Limit:
    latency_ms: float | None = None
    first_token_ms: float | None = None
    percentile: int = 99

    def __str__(self) -> str:
        parts = (("", self.latency_ms), (" to the first token", self.first_token_ms))
        wanted = (f"{most:,g} ms{what}" for what, most in parts if most is not None)
        return f"p{self.percentile} under {' and '.join(wanted)}"

    def is_met_by(self, level: Level) -> bool:
        """Refusals are quick, and a short run hides a growing backlog, so neither may occur."""
        is_sound = not (level.errors or level.backlog_grew or level.interrupted)
        return is_sound and self.holds_at(level, self.percentile)

    def holds_at(self, level: Level, percentile: int) -> bool:
        pairs = ((level.latency_ms, self.latency_ms), (level.first_token_ms, self.first_token_ms))
        return all(
            spread is not None and spread[f"p{percentile}"] <= most
            for spread, most in pairs
            if most is not None
        )


def _spread(times: Sequence[float]) -> Spread | None:
    if not times:
        return None
    ranks = {f"p{percent}": percentile_ms(times, percent) for percent in PERCENTILES}
    return {"mean": 1000 * statistics.fmean(times), **ranks, "max": 1000 * max(times)}


def _backlog_grew(run: Run) -> bool:
    """Whether latency rose through each third of the run, and did not just settle or spike."""
    timed = sorted(zip(run.starts, run.latencies, strict=True))
    if (third := len(timed) // 3) < 3:
        return False
    thirds = timed[:third], timed[third:-third], timed[-third:]
    early, middle, late = (statistics.median(took for _, took in part) for part in thirds)
    rise, between = late - early, timed[-1 - third // 2][0] - timed[third // 2][0]
    is_steady = min(middle - early, late - middle) > rise / 5
    return is_steady and rise > _GROWTH * between and late > 1.25 * early


def _mean_timings(headers: Sequence[str]) -> dict[str, float]:
    sample = headers[:: 1 + len(headers) // _TIMED_SAMPLES]
    totals: dict[str, float] = defaultdict(float)
    for header in sample:
        for name, milliseconds in _TIMING.findall(header):
            totals[name] += float(milliseconds)
    return {name: total / len(sample) for name, total in totals.items()}
