"""`modelyard export`: its progress and its report."""

import logging
import os
from pathlib import Path

import typer

from modelyard.cli.inspect import signature_lines
from modelyard.export.tflite.settings import Settings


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


def export_tflite_and_report(source: str, target: Path, settings: Settings) -> None:
    from modelyard.export.tflite.gpt2 import export_gpt2

    report = export_gpt2(source, target, settings, lambda activity: typer.echo(activity, err=True))
    for signature in report.signatures:
        typer.echo("\n".join(signature_lines(signature)))
    errors = (f"{error:.2g} at length {count}" for count, error in report.largest_errors.items())
    times = (f"{1000 * seconds:.1f} ms ({n})" for n, seconds in report.seconds_per_call.items())
    typer.echo(f"Size: {report.size_bytes / 1e6:.1f} MB")
    typer.echo(f"Largest error in a logit, against JAX: {', '.join(errors)}")
    if report.scored_tokens:
        typer.echo(
            f"Perplexity on {report.scored_tokens} tokens: {report.perplexity:.2f} "
            f"(JAX: {report.jax_perplexity:.2f})"
        )
    typer.echo(f"Time per call: {', '.join(times)}")
    typer.echo(f"Wrote {target}, with its tokenizer beside it.")
