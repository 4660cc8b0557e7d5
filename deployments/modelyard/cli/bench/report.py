"""The findings as a table, on the terminal or on a page with plots."""

from collections.abc import Callable, Sequence
from pathlib import Path

import typer

from modelyard.cli.bench.findings import Findings, figure
from modelyard.cli.bench.levels import Level, Spread
from modelyard.cli.terminal import printable

_BAR_WIDTH = 24


def _p50(spread: Spread | None) -> str:
    return figure(spread["p50"] if spread else None)


def _tail(level: Level, spread: Spread | None, percentile: int = 99) -> str:
    rough = "~" * (level.few_samples and percentile == 99)
    return "-" if spread is None else rough + figure(spread[f"p{percentile}"])


def _in_order(levels: Sequence[Level]) -> list[Level]:
    return sorted(levels, key=lambda level: (level.rate or 0, level.concurrency or 0))


def _columns(findings: Findings) -> dict[str, list[str]]:
    """Without those for which no level has a figure."""
    asked = findings.limit.percentile if findings.limit else 99
    cells: dict[str, Callable[[Level], str]] = {
        "load": lambda one: str(one.load),
        "answers": lambda one: f"{one.answers:,}",
        "errors": lambda one: f"{sum(one.errors.values()):,}",
        "req/s": lambda one: figure(one.throughput),
        "tokens/s": lambda one: figure(one.tokens_per_second),
        "p50 ms": lambda one: _p50(one.latency_ms),
        f"p{asked} ms": lambda one: _tail(one, one.latency_ms, asked),
        "p99 ms": lambda one: _tail(one, one.latency_ms),
        "TTFT p50": lambda one: _p50(one.first_token_ms),
        f"TTFT p{asked}": lambda one: _tail(one, one.first_token_ms, asked),
        "TTFT p99": lambda one: _tail(one, one.first_token_ms),
        "ms/token": lambda one: _p50(one.token_gap_ms),
        "batch": lambda one: "-" if one.batch_size is None else f"{one.batch_size:,.1f}",
        "queue ms": lambda one: figure(one.server_ms.get("queue")),
        # A stream's header covers only the time to its first token.
        "compute ms": lambda one: figure(None if one.tokens else one.server_ms.get("compute")),
    }
    columns = {name: list(map(cell, _in_order(findings.levels))) for name, cell in cells.items()}
    return {name: column for name, column in columns.items() if set(column) - {"-"}}


def progress_line(level: Level) -> str:
    errors = f", {sum(level.errors.values()):,} errors" * bool(level.errors)
    latency = f"p50 {_p50(level.latency_ms)} ms, p99 {_tail(level, level.latency_ms)} ms"
    return f"  {level.load}: {figure(level.throughput)} requests/s, {latency}{errors}"


def print_findings(findings: Findings) -> None:
    lines = [f"{findings.title}: {findings.workload}", ""]
    if findings.levels:
        lines += [*_aligned([[name, *cells] for name, cells in _columns(findings).items()]), ""]
    if len(findings.levels) > 1 and findings.peak:
        lines += [*_bars(_in_order(findings.levels)), ""]
    lines += [*findings.conclusions(), *(f"Note: {note}" for note in findings.notes())]
    typer.echo("\n".join(map(printable, lines)))


def _aligned(columns: Sequence[Sequence[str]]) -> list[str]:
    padded = ([cell.rjust(max(map(len, column))) for cell in column] for column in columns)
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _bars(levels: Sequence[Level]) -> list[str]:
    def column(title: str, values: list[float]) -> list[str]:
        bars = ("#" * round(_BAR_WIDTH * value / max(values)) for value in values)
        return [cell.ljust(_BAR_WIDTH) for cell in (f"{title}, to {figure(max(values))}", *bars)]

    rates = column("req/s", [level.throughput for level in levels])
    tails = column("p99 ms", [one.latency_ms["p99"] if one.latency_ms else 0 for one in levels])
    return _aligned([["", *(str(level.load) for level in levels)], rates, tails])


def write_report(findings: Findings, path: Path) -> None:
    from matplotlib.ticker import LogLocator  # slow to import

    from modelyard.reports import page

    def plot(title: str, field: str, most_ms: float | None) -> page.Plot:
        drawn = page.new_plot(title, "answers a second", "ms")
        kinds = {"by concurrency": "concurrency", "at a fixed rate": "rate"}
        for colour, (kind, key) in zip(page.COLOURS, kinds.items(), strict=False):
            levels = [one for one in measured if getattr(one, key) and getattr(one, field)]
            for rank, style in (("p50", "o--"), ("p99", "o-")) if levels else ():
                points = [(one.throughput, getattr(one, field)[rank]) for one in levels]
                line = zip(*points, strict=True)
                drawn.axes.plot(*line, style, color=colour, markersize=4, label=f"{rank} {kind}")
        if most_ms is not None:
            drawn.axes.axhline(most_ms, color=page.LIMIT_COLOUR, linewidth=1, label="limit")
        drawn.axes.set(xlim=(0, None), yscale="log")
        drawn.axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        drawn.axes.yaxis.set_major_formatter("{x:,g}")
        drawn.axes.minorticks_off()
        drawn.axes.legend(fontsize="small")
        return drawn

    def by_concurrency(title: str, unit: str, field: str) -> list[page.Plot]:
        levels = [one for one in measured if one.concurrency and getattr(one, field)]
        if len(levels) < 2:
            return []
        drawn = page.new_plot(title, "requests at once", unit)
        clients = [str(one.concurrency) for one in levels]
        drawn.axes.bar(
            range(len(levels)), [getattr(one, field) for one in levels], tick_label=clients
        )
        return [drawn]

    measured, limit, plots = _in_order(findings.levels), findings.limit, []
    if findings.peak:
        plots.append(plot("Latency", "latency_ms", limit.latency_ms if limit else None))
    if any(level.first_token_ms for level in measured):
        most_ms = limit.first_token_ms if limit else None
        plots.append(plot("Time to first token", "first_token_ms", most_ms))
    plots += by_concurrency("Throughput", "answers a second", "throughput")
    plots += by_concurrency("Batch size", "rows or slots", "batch_size")
    columns = _columns(findings)
    table = page.Table(findings.workload, list(columns), list(zip(*columns.values(), strict=True)))
    headline, notes = " ".join(findings.conclusions()), list(findings.notes())
    passed = findings.passed if limit else None
    page.write_page(path, f"Bench of {findings.title}", headline, [plots, table], notes, passed)
