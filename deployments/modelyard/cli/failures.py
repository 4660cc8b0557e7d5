"""How a command ends when it cannot do its job."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from modelyard.cli.terminal import printable
from modelyard.core.errors import ModelyardError


@contextmanager
def reported_failures() -> Iterator[None]:
    """A foreseen failure is a message and exit status 1, not a stack trace."""
    try:
        yield
    except ModelyardError as error:
        typer.echo("\n".join(map(printable, str(error).split("\n"))), err=True)
        raise typer.Exit(1) from None
