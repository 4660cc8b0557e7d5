"""`modelyard export savedmodel`: its progress and its report."""

import logging
import os
from pathlib import Path

import typer


def export_and_report(source: str, folder: Path) -> None:
    # Read when TensorFlow is imported. Its start-up notices would bury the report.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from modelyard.export.savedmodel import export_savedmodel

    # Its loader for servables is marked as deprecated, which the user can do nothing about.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    export = export_savedmodel(source, folder, lambda activity: typer.echo(activity, err=True))
    for signature, verdict in export.verdicts.items():
        typer.echo(f"{signature}\n  {verdict}")
    for note in export.notes:
        typer.echo(note)
    typer.echo(f"Wrote {export.folder}.")
