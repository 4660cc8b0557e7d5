"""What a bench found: its headline, and what a reader must know to trust the figures."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field

from modelyard.cli.bench.levels import ENOUGH_FOR_P99, Level, Limit
from modelyard.cli.bench.search import best_under

_CACHED_SHARE = 0.1
_SHARED_CPU = 0.1


@dataclass
class Findings:
    model: str
    version: int | None
    """None where the cluster's own traffic split chose."""
    task: str
    workload: str
    levels: Sequence[Level]
    limit: Limit | None = None
    interrupted: bool = False
    shares_machine: bool = False
    remarks: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return self.model + ("" if self.version is None else f", version {self.version}")

    @property
    def peak(self) -> Level | None:
        answered = (level for level in self.levels if level.answers)
        return max(answered, key=lambda level: level.throughput, default=None)

    @property
    def best(self) -> Level | None:
        return best_under(self.limit, self.levels) if self.limit else None

    @property
    def passed(self) -> bool:
        return (self.best if self.limit else self.peak) is not None

    def conclusions(self) -> Iterator[str]:
        if (peak := self.peak) is None:
            yield "No request was answered."
            return
        tokens = f" and {figure(peak.tokens_per_second)} tokens/s" * bool(peak.tokens_per_second)
        bound = " The load generator was the limit there." * bool(peak.generator_limit)
        rate = figure(peak.throughput)
        yield f"Highest throughput: {rate} requests/s{tokens}, at {_where([peak])}.{bound}"
        if self.limit is None:
            return
        if (best := self.best) is None:
            tried = "fixed rate" if self._those(lambda level: level.rate) else "load"
            yield f"No {tried} that was tried had {self.limit}, without errors or a backlog."
            return
        least = "at least " * self._is_lower_bound(best)
        rate = figure(best.rate or best.throughput)
        how = "" if best.rate else f", at {_where([best])}"
        if best.few_samples and self.limit.percentile == 99:
            how += f", by only {best.answers:,} answers"
        yield f"Highest rate with {self.limit}: {least}{rate} requests/s{how}."

    def notes(self) -> Iterator[str]:
        yield from self.remarks
        if self.interrupted:
            yield "Interrupted. Requests that were still open are not counted."
        yield from self._generator_notes()
        for kind in dict.fromkeys(kind for level in self.levels for kind in level.errors):
            failed = [level for level in self.levels if kind in level.errors]
            count = sum(level.errors[kind] for level in failed)
            cause = next(filter(None, (level.error_causes.get(kind) for level in failed)), None)
            yield f"{count:,} failed ({kind}) at {_where(failed)}" + (
                f": {cause}" if cause else "."
            )
        if idle := self._those(_has_idle_clients):
            yield f"There were fewer requests than clients at {_where(idle)}. Raise --requests."
        if grew := self._those(lambda level: level.backlog_grew):
            yield f"Latency kept rising at {_where(grew)}: a longer run would show more."
        if self._those(lambda level: level.few_samples and level.answers):
            yield (
                f"A p99 marked ~ is of fewer than {ENOUGH_FOR_P99} answers, and the true one may "
                "be higher. Raise --seconds, or give --requests."
            )
        counted = [level.tokens for level in self.levels if level.tokens]
        cached, read = (sum(tokens[kind] for tokens in counted) for kind in ("cached", "prompt"))
        if cached > _CACHED_SHARE * read:
            yield f"{cached / read:.0%} of the prompts' tokens came from the prefix cache."
        replicas = {level.replicas for level in self.levels if level.replicas}
        if len(replicas) > 1:
            yield f"The model had {min(replicas)} to {max(replicas)} replicas, as it was scaled."

    def to_json(self) -> dict[str, object]:
        best, peak = self.best, self.peak
        return {
            "model": self.model,
            "version": self.version,
            "task": self.task,
            "workload": self.workload,
            "levels": list(map(asdict, self.levels)),
            "highest_throughput": peak and peak.throughput,
            "limit": self.limit and asdict(self.limit),
            "highest_rate": best and (best.rate or best.throughput),
            "highest_rate_is_lower_bound": best and self._is_lower_bound(best),
            "generator_was_the_limit": any(level.generator_limit for level in self.levels),
            "interrupted": self.interrupted,
            "notes": list(self.notes()),
        }

    def _those(self, test: Callable[[Level], object]) -> list[Level]:
        return list(filter(test, self.levels))

    def _is_lower_bound(self, best: Level) -> bool:
        """No heavier load was tried, or the next one says more of the generator than the model."""
        axis = 1 if best.rate else 0
        own = best.load[axis] or 0
        heavier = self._those(lambda level: (level.load[axis] or 0) > own and not level.interrupted)
        following = min(heavier, key=lambda level: level.load[axis] or 0, default=None)
        return following is None or bool(best.generator_limit or following.generator_limit)

    def _generator_notes(self) -> Iterator[str]:
        if limited := self._those(lambda level: level.generator_limit):
            worst = max(limited, key=lambda level: level.generator_delay_ms)
            yield (
                f"The load generator was the limit at {_where(limited)}: {worst.generator_limit}. "
                "The model may do better. Run bench on an idle machine, or several at once."
            )
        cores, peak = len(os.sched_getaffinity(0)), self.peak
        if self.shares_machine and peak and peak.generator_cpu > _SHARED_CPU * cores:
            yield (
                f"At the highest throughput, the load generator took {peak.generator_cpu:.0%} of "
                f"a core on the cluster's own machine, which has {cores}."
            )


def figure(value: float | None) -> str:
    """Three digits, or all of the whole ones."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 99.95 or value == 0 else f"{value:#.3g}"


def _has_idle_clients(level: Level) -> bool:
    sent = level.answers + sum(level.errors.values())
    return sent < (level.concurrency or 0) and not level.interrupted


def _where(levels: Sequence[Level]) -> str:
    clients = sorted({level.concurrency for level in levels if level.concurrency})
    rates = sorted({level.rate for level in levels if level.rate})
    parts = [f"concurrency {', '.join(map(str, clients))}"] if clients else []
    parts += [f"a rate of {', '.join(f'{rate:g}' for rate in rates)}"] if rates else []
    return " and ".join(parts)
