"""One engine's figures for one kind of work, and the table that compares them."""

import statistics
from dataclasses import dataclass

from benchmarks.load import percentile_ms

REPEATS = 3
OURS = "Modelyard"


@dataclass
class Result:
    work: str
    engine: str
    rates: list[float]
    quality: str
    has_equal_quality: bool
    latency: str = ""

    @property
    def median(self):
        return statistics.median(self.rates)

    @property
    def is_ours(self):
        return self.engine.startswith(OURS)


def by_perplexity(perplexity, exact):
    rise = perplexity / exact - 1
    return f"perplexity {round(rise, 3) + 0:+.1%}", rise <= 0.02


def latency_of(runs, streamed=False):
    """The median and the 99th percentile, over all repeats."""

    def both(field):
        times = [seconds for run in runs for seconds in getattr(run, field)]
        return f"{percentile_ms(times, 50):,.0f} / {percentile_ms(times, 99):,.0f}"

    first = f"; first token {both('first_token_latencies')}" if streamed else ""
    return both("latencies") + first


def grouped(results):
    """For each work, its results with ours first. Ratios are the first one's to each other."""
    works = dict.fromkeys(result.work for result in results)
    ordered = sorted(results, key=lambda result: not result.is_ours)
    return {work: [result for result in ordered if result.work == work] for work in works}


def table(results):
    lines = [
        "| Work | Engine | Median (range) | Ratio | Quality | Latency in ms, p50 / p99 |",
        "|---|---|--:|--:|---|---|",
    ]
    for work, (ours, *others) in grouped(results).items():
        for result in (ours, *others):
            cells = [
                f"**{work}**" if result is ours else "",
                result.engine,
                f"{result.median:,.0f} ({min(result.rates):,.0f}-{max(result.rates):,.0f})",
                "" if result is ours else f"{ours.median / result.median:.2f}",
                result.quality if result.has_equal_quality else f"**{result.quality}: fails**",
                result.latency,
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
