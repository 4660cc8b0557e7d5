"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from modelyard.cli.failures import reported_failures

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="A Ray Serve config file.")]
DEFAULT_CONFIG = Path("serve_config.yaml")


@app.callback()
def modelyard() -> None:
    """One Ray Serve cluster for TensorFlow, JAX and MXNet models."""


@app.command()
def check(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Report every mistake in a config, without starting Ray."""
    from modelyard.cli.check import check_config

    with reported_failures():
        models = check_config(config).models
    typer.echo(f"{config} is valid. Models: {', '.join(models)}.")
