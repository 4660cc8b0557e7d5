"""Which levels of load to try, where the user names none."""

from collections.abc import Callable, Sequence

from modelyard.cli.bench.levels import Level, Limit, Load

Measure = Callable[[Load], Level]

MOST_CONCURRENCY = 512
MOST_TRIES = 8
PRECISION = 0.05
_LEAST_GAIN = 1.05


def sweep(measure: Measure) -> list[Level]:
    """Doubles the concurrency until two levels in a row gain nothing, or requests fail."""
    levels: list[Level] = []
    while 2 ** len(levels) <= MOST_CONCURRENCY:
        levels.append(measure(Load(concurrency=2 ** len(levels))))
        # A model may fail the same few records at any load.
        if _failed_share(levels[-1]) > _failed_share(levels[0]) + 0.01 or not levels[-1].answers:
            break
        rates = [level.throughput for level in levels]
        if len(rates) > 3 and max(rates[-2:]) < _LEAST_GAIN * max(rates[:-2]):
            break
    return levels


def search_rates(measure: Measure, limit: Limit, swept: Sequence[Level]) -> list[Level]:
    """Brackets the highest fixed rate that meets the limit, and then bisects.

    A sweep only says where to start: its clients slow down with the server, and real ones do not.
    """
    alone = swept[0]
    if alone.errors or not limit.holds_at(alone, 50):
        return []
    within = [level.throughput for level in swept if limit.is_met_by(level)]
    rate, levels = max(within, default=alone.throughput / 2), []
    met, missed = 0.0, None
    for _ in range(MOST_TRIES):
        rate = float(f"{rate:.3g}")
        levels.append(measure(Load(rate=rate)))
        met, missed = (rate, missed) if limit.is_met_by(levels[-1]) else (met, rate)
        if missed is not None and missed <= (1 + PRECISION) * met:
            break
        rate = 1.25 * met if missed is None else (met + missed) / 2
        # Requests hardly ever meet below this, so a pass would only be the luck of few samples.
        if rate < alone.throughput / 10:
            break
    return levels


def best_under(limit: Limit, levels: Sequence[Level]) -> Level | None:
    """Fixed rates are the better evidence, so where any were tried, only they count."""
    counted = [level for level in levels if level.rate is not None] or levels
    met = filter(limit.is_met_by, counted)
    return max(met, key=lambda level: level.rate or level.throughput, default=None)


def _failed_share(level: Level) -> float:
    failed = sum(level.errors.values())
    return failed / max(failed + level.answers, 1)
