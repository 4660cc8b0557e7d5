"""The result in words and tables, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from typing import Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from modelyard.cli.compare.result import Result
from modelyard.cli.terminal import printable

Row = tuple[str, ...]

SIDES_HEADER = ("", "Model", "Failed", "p50 ms", "p99 ms")
MEASURES_HEADER = ("Measure", "Worst", "Median", "Tolerance")
TITLES = {
    "largest_error": "Largest error",
    "typical_error": "Typical error",
    "cosine": "Cosine",
    "length_change": "Change of length",
    "score_error": "Score error",
    "rank_agreement": "Rank agreement",
    "first_differing_token": "First differing token",
}
_COUNTED = {
    "argmax_changed": "Changed argmax",
    "label_changed": "Changed labels",
    "best_changed": "Changed best document",
    "entities_changed": "Changed entities",
    "text_changed": "Changed texts",
}
_TOLERANCES = {
    "cosine": "min_cosine",
    "length_change": "max_length_change",
    "score_error": "max_score_error",
    "rank_agreement": "min_rank_agreement",
}
_COLOURS = {"same": "green", "different": "red", "inconclusive": "yellow"}


def headline(result: Result) -> str:
    if result["verdict"] != "same":
        return f"{result['verdict'].capitalize()}: {' '.join(result['reasons'])}"
    text = f"Same: {result['same']:,} of {result['records']:,} records are within the tolerances."
    if result["different"]:
        text += f" {result['different']:,} differ, which --max-differing allows."
    if result["not_compared"]:
        text += f" {result['not_compared']:,} were passed over."
    return text


def tasks_of(result: Result) -> str:
    return ", ".join(f"{count:,} sent as {task}" for task, count in result["tasks"].items())


def side_rows(result: Result) -> Iterator[Row]:
    for key in "ab":
        side, latency = result[key], result[key]["latency_ms"]
        times = (f"{latency[name]:,.1f}" if latency else "-" for name in ("p50", "p99"))
        yield (key.upper(), side["name"], f"{side['failed']:,}", *times)


def measure_rows(result: Result) -> Iterator[Row]:
    measures, tolerances = result["measures"], result["tolerances"]
    for name, title in _COUNTED.items():
        if one := measures.get(name):
            yield title, f"{round(one['mean'] * one['records']):,} of {one['records']:,}", "", ""
    for name, title in TITLES.items():
        if one := measures.get(name):
            figures = (_figure(name, one[key]) for key in ("worst", "median"))
            yield (title, *figures, _tolerance(name, tolerances))
    if near := result["neighbours"]:
        title = f"Neighbour overlap, nearest {near['nearest']} of {near['records']:,}"
        yield title, f"{near['overlap']:.4g}", "", f"{tolerances['min_overlap']:g}"
    if ranks := result["ranking"]:
        among = f"within {ranks['queries']:,} queries" if ranks["queries"] else "across records"
        limit = _tolerance("rank_agreement", tolerances)
        yield f"Rank agreement {among}", f"{ranks['agreement']:.4g}", "", limit


def finding(entry: Mapping[str, Any]) -> str:
    measures = entry["measures"].items()
    figures = (f"{TITLES[n].lower()} {_figure(n, value)}" for n, value in measures if n in TITLES)
    return str(entry["reason"] or f"within tolerance: {', '.join(figures)}")


def print_report(result: Result) -> None:
    console = Console(highlight=False)
    # A pipe has no width of its own, and rich would cut long names at 80 columns.
    console.width = console.width if console.is_terminal else 1000
    _print_table(console, SIDES_HEADER, list(side_rows(result)))
    typer.echo(f"Records: {tasks_of(result)}\n")
    if rows := list(measure_rows(result)):
        _print_table(console, MEASURES_HEADER, rows)
    if changes := result["label_changes"]:
        rows = [(one["a"], one["b"], f"{one['records']:,}") for one in changes]
        _print_table(console, ("Label in A", "Label in B", "Records"), rows)
    for title, key in (("Worst records", "worst"), ("Not compared", "first_not_compared")):
        if result[key]:
            typer.echo(f"{title}:")
            for entry in result[key]:
                typer.echo(printable(f"  {entry['file']}:{entry['line']}: {finding(entry)}"))
                if given := entry["input"]:
                    typer.echo(printable(f"    {given[:100]}{'...' * (len(given) > 100)}"))
            typer.echo()
    for warning in result["warnings"]:
        typer.echo(printable(f"Warning: {warning}"), err=True)
    typer.secho(printable(headline(result)), fg=_COLOURS[result["verdict"]], bold=True)


def _print_table(console: Console, header: Row, rows: list[Row]) -> None:
    table = Table(*(name.upper() for name in header), box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console.print(table, "")


def _figure(name: str, value: float) -> str:
    if name == "cosine":
        return f"{value:.7f}"
    return f"{value:g}" if name == "first_differing_token" else f"{value:.3g}"


def _tolerance(name: str, tolerances: Mapping[str, Any]) -> str:
    if name == "largest_error":
        given = {key: tolerances[key] for key in ("atol", "rtol")}
        return ", ".join(f"{k} {'default' if v is None else f'{v:g}'}" for k, v in given.items())
    return f"{tolerances[_TOLERANCES[name]]:g}" if name in _TOLERANCES else ""
