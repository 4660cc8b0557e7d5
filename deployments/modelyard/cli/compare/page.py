"""The HTML report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from modelyard.cli.compare import report
from modelyard.cli.compare.result import Result
from modelyard.cli.compare.tally import Tally
from modelyard.reports.page import LIMIT_COLOUR, Plot, Table, new_plot, write_page

_MOST_POINTS = 2000


def write_report(path: Path, tally: Tally, result: Result) -> None:
    sides = f"Records: {report.tasks_of(result)}, {result['concurrency']} at a time"
    changes = [(one["a"], one["b"], f"{one['records']:,}") for one in result["label_changes"]]
    parts: list[Table | list[Plot]] = [
        Table(sides, report.SIDES_HEADER, list(report.side_rows(result))),
        Table("Measures", report.MEASURES_HEADER, list(report.measure_rows(result))),
        list(_plots(tally, result)),
        Table("Changed labels", ("A", "B", "Records"), changes),
        _records("Worst records", result["worst"]),
        _records("Not compared", result["first_not_compared"]),
    ]
    write_page(
        path,
        f"{result['a']['name']} against {result['b']['name']}",
        report.headline(result),
        [part for part in parts if not isinstance(part, Table) or part.rows],
        result["warnings"],
        passed=result["verdict"] == "same",
    )


def _records(title: str, entries: Sequence[Result]) -> Table:
    rows = [
        (f"{one['file']}:{one['line']}", report.finding(one), one["input"], one["a"], one["b"])
        for one in entries
    ]
    return Table(title, ("Record", "Finding", "Input", "A", "B"), rows)


def _plots(tally: Tally, result: Result) -> Iterator[Plot]:
    yield _verdicts(result)
    values, tolerances = tally.values, tally.settings.tolerances
    if errors := values.get("largest_error"):
        yield _errors("Largest error of each record", "largest error", errors, tolerances.atol)
    if cosines := values.get("cosine"):
        distances = [1 - cosine for cosine in cosines]
        yield _errors("Cosine distance", "1 - cosine", distances, 1 - tolerances.min_cosine)
    if errors := values.get("score_error"):
        yield _errors("Score error", "largest error of a score", errors, tolerances.max_score_error)
    for name, label in (("rank_agreement", "pairs in order"), ("first_differing_token", "token")):
        if measured := values.get(name):
            plot = new_plot(report.TITLES[name], label, "records")
            plot.axes.hist(measured, bins=30)
            plot.axes.yaxis.set_major_locator(MaxNLocator(integer=True))
            yield plot
    if scores := [pair for listed in tally.scores.values() for pair in listed]:
        plot = new_plot("Each record's two scores", "A", "B")
        a, b = np.transpose(scores[:_MOST_POINTS])
        plot.axes.scatter(a, b, s=8)
        yield plot
    if any(tally.seconds):
        yield _latencies(tally.seconds)


def _verdicts(result: Result) -> Plot:
    plot = new_plot("Records", "records", "")
    counts = [result[key] for key in ("not_compared", "different", "same")]
    names, colours = ("not compared", "different", "same"), ("#d97706", LIMIT_COLOUR, "#059669")
    plot.axes.bar_label(plot.axes.barh(names, counts, color=colours), fmt="{:,.0f}", padding=3)
    plot.axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    plot.axes.margins(x=0.1)
    return plot


def _errors(title: str, label: str, errors: Sequence[float], limit: float | None) -> Plot:
    """On a log scale, which has no place for the exact ones."""
    inexact = np.clip([error for error in errors if error > 0], 1e-30, 1e30)
    exact = len(errors) - len(inexact)
    plot = new_plot(f"{title} ({exact:,} of {len(errors):,} have none)", label, "records")
    if len(inexact):
        plot.axes.hist(
            inexact, bins=np.geomspace(inexact.min() / 2, inexact.max() * 2, 30).tolist()
        )
        plot.axes.set_xscale("log")
    if limit:
        plot.axes.axvline(limit, color=LIMIT_COLOUR, linestyle="--", label="tolerance")
        plot.axes.legend()
    plot.axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return plot


def _latencies(seconds: Sequence[Sequence[float]]) -> Plot:
    plot = new_plot("Latency of the answers", "ms", "percent of answers within it")
    percents = np.linspace(0, 100, 201)
    for side, times in zip("AB", seconds, strict=True):
        if times:
            plot.axes.plot(1000 * np.percentile(times, percents), percents, label=side)
    plot.axes.set_xlim(left=0)
    plot.axes.legend()
    return plot
