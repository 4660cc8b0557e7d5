"""`modelyard status`: each model's state, from a running cluster."""

import json
import os
from collections.abc import Mapping
from typing import Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from modelyard.cli.terminal import printable
from modelyard.client.connection import KEY_VARIABLE, Connection, Unreachable
from modelyard.core.errors import NotFound, Unauthorized
from modelyard.protocols.wire.keys import KEYS_VARIABLE

IN_PROGRESS = ("starting", "loading")
COLOURS = {"ready": "green", "sleeping": "dim", "failed": "red", "unschedulable": "red"}
EXIT_NOT_READY = 3


def show_status(url: str, as_json: bool) -> None:
    models = _fetch(url)
    if as_json:
        typer.echo(json.dumps({"models": models}, indent=2))
    else:
        _print_table(models)
    if any(model["state"] not in ("ready", "sleeping") for model in models.values()):
        raise typer.Exit(EXIT_NOT_READY)


def own_key() -> str | None:
    """The first key that a cluster started from this shell would accept."""
    return next(iter(os.environ.get(KEYS_VARIABLE, "").replace(",", " ").split()), None)


def doing(model: Mapping[str, Any]) -> str:
    """The model's state or, while it loads, the step that it is at."""
    activities = (one["activity"] for one in model["replicas"] if model["state"] == "loading")
    return printable(next(filter(None, activities), model["state"]))


def _fetch(url: str) -> dict[str, Any]:
    try:
        with Connection(url, os.environ.get(KEY_VARIABLE) or own_key(), timeout=30) as connection:
            models: dict[str, Any] = connection.get("/v1/status").json()["models"]
    except Unreachable as error:
        raise Unreachable(f"{error} Start it with `modelyard up`, or pass --url.") from None
    except Unauthorized:
        raise Unauthorized(f"The cluster needs a valid key: put one in {KEY_VARIABLE}.") from None
    except (NotFound, ValueError, LookupError, TypeError):
        raise NotFound(
            "What answers there is not Modelyard, or is still starting: wait, or pass --url."
        ) from None
    return models


def _print_table(models: Mapping[str, Any]) -> None:
    table = Table("MODEL", "TYPE", "STATE", "REPLICAS", "VERSIONS", "DEVICE", box=None)
    table.pad_edge = False
    for name, model in models.items():
        replicas = model["replicas"]
        cells = (
            name,
            model["type"],
            doing(model),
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
        if model["error"]:
            typer.echo(printable(f"{name}: {model['error']}"))
