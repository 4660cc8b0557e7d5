"""`modelyard status`: each model's state, from a running cluster."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from modelyard.cli.terminal import printable
from modelyard.client.connection import KEY_VARIABLE, Connection, Unreachable
from modelyard.config.applications import pool_label
from modelyard.core.errors import NotFound, Unauthorized
from modelyard.protocols.wire.keys import first_key as own_key

IN_PROGRESS = ("starting", "loading")
COLOURS = {"ready": "green", "sleeping": "dim", "failed": "red", "unschedulable": "red"}
EXIT_NOT_READY = 3


def show_status(url: str, as_json: bool) -> None:
    status = fetch_status(url)
    models = with_pools(status)
    if as_json:
        typer.echo(json.dumps(status, indent=2))
    else:
        _print_table(models)
        for warning in status["warnings"]:
            typer.echo(printable(f"Warning: {warning}"), err=True)
    if not all(map(_is_well, models.values())):
        raise typer.Exit(EXIT_NOT_READY)


def with_pools(status: Mapping[str, Any]) -> dict[str, Any]:
    """The models of a `/v1/status`, and then each pool, which has a model's fields too."""
    pools = {pool_label(name): pool for name, pool in status.get("pools", {}).items()}
    return {**status["models"], **pools}


def doing(model: Mapping[str, Any]) -> str:
    """The model's state or, while it loads, the step that it is at."""
    activities = (one["activity"] for one in model["replicas"] if model["state"] == "loading")
    return printable(next(filter(None, activities), model["state"]))


def step_of(activity: str) -> str:
    """Without what a download adds to it, as in "downloading 40% of 548.1 MB"."""
    return re.sub(r" \d.*", "", activity)


def _is_well(model: Mapping[str, Any]) -> bool:
    """A busy pool is always loading some model."""
    state = model["state"]
    return state in ("ready", "sleeping") or (state == "loading" and bool(model.get("pool")))


def fetch_status(url: str, use_proxies: bool = True) -> dict[str, Any]:
    try:
        key = os.environ.get(KEY_VARIABLE) or own_key()
        with Connection(url, key, timeout=30, use_proxies=use_proxies) as connection:
            status = connection.get("/v1/status").json()
            return {"models": status["models"], "warnings": [], **status}
    except Unreachable as error:
        raise Unreachable(f"{error} Start it with `modelyard up`, or pass --url.") from None
    except Unauthorized:
        raise Unauthorized(f"The cluster needs a valid key: put one in {KEY_VARIABLE}.") from None
    except (NotFound, ValueError, LookupError, TypeError):
        raise NotFound(
            "What answers there is not Modelyard, or is still starting: wait, or pass --url."
        ) from None


def _occupancy(pool: Mapping[str, Any]) -> str:
    if not pool.get("max_memory"):
        return ""
    used, most = (f"{pool[key] / 2**20:,.0f}" for key in ("memory_bytes", "max_memory"))
    return f", {pool['loaded']} of {pool['models']} loaded in {used} of {most} MiB"


def _sample_lines(model: Mapping[str, Any]) -> Iterator[str]:
    """What keeps either from working is among the model's warnings."""
    if (shadow := model.get("shadow")) and (shadow["compared"] or not shadow["error"]):
        line = f"version {shadow['version']} shadows {shadow['percent']:g}% of requests"
        if shadow["compared"]:
            # Rounded down, so that 100% means every one.
            share = shadow["agreed"] * 1000 // shadow["compared"] / 10
            line += f", and agrees on {share:g}% of {shadow['compared']:,}"
        counts = _counts(shadow, "differed", "failed", "undecided", "dropped")
        yield line + (f" ({counts})." if counts else ".")
    if capture := model.get("capture"):
        yield f"capture: {_counts(capture, 'written', 'dropped', 'failed') or 'nothing yet'}."


def _counts(counts: Mapping[str, Any], *names: str) -> str:
    return ", ".join(f"{counts[name]:,} {name}" for name in names if counts[name])


def _print_table(models: Mapping[str, Any]) -> None:
    table = Table("MODEL", "TYPE", "STATE", "REPLICAS", "VERSIONS", "DEVICE", box=None)
    table.pad_edge = False
    for name, model in models.items():
        replicas, change = model["replicas"], model.get("change")
        cells = (
            name,
            model["type"] + (f" in {model['pool']}" if model.get("pool") else ""),
            doing(model) + (f", change {change['state']}" if change else "") + _occupancy(model),
            f"{sum(one['state'] == 'ready' for one in replicas)}/{len(replicas)}",
            ", ".join(map(str, model["versions"])),
            ", ".join(sorted({one["device"] for one in replicas if one["device"]})),
        )
        row = [Text(printable(cell)) for cell in cells]
        row[2].stylize(COLOURS.get(model["state"], ""))
        table.add_row(*row)
    console = Console(highlight=False)
    # A pipe has no width of its own, and rich would cut long names at 80 columns.
    console.width = console.width if console.is_terminal else 1000
    console.print(table)
    for name, model in models.items():
        for line in _sample_lines(model):
            typer.echo(printable(f"{name}: {line}"))
        if model["error"]:
            typer.echo(printable(f"{name}: {model['error']}"))
        for warning in model.get("warnings", ()):
            typer.echo(printable(f"{name}: {warning}"))
