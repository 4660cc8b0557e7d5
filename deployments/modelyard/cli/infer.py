"""`modelyard infer`: its options and its closing summary."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modelyard.cli.failures import reported_failures

if TYPE_CHECKING:
    from modelyard.offline import Summary

EXAMPLE = (
    "Example: modelyard infer --model intent --mode predict --input questions.csv "
    "--inputs-key text --output-dir results"
)
EXIT_BAD_RECORDS = 3


def _option(panel: str, text: str, *names: str, default: str = "", metavar: str = "") -> Any:
    """The defaults are the job's own, so an option that is left out stays None."""
    return typer.Option(
        *names,
        help=text,
        rich_help_panel=panel,
        show_default=default or False,
        metavar=metavar or None,
    )


def infer(
    context: typer.Context,
    model: Annotated[str, _option("Model", "Its name in the config.", metavar="NAME")],
    mode: Annotated[str, _option("Model", "predict, predict_with_aux, score or embed.")],
    inputs: Annotated[
        list[str], _option("Input", "A file, glob or URL. May repeat.", "--input", metavar="FILE")
    ],
    output_dir: Annotated[str, _option("Output", "Also holds the progress.", metavar="DIR")],
    config: Annotated[
        Path | None,
        _option("Model", "A Ray Serve config.", default="serve_config.yaml, or the shipped one"),
    ] = None,
    version: Annotated[int | None, _option("Model", "Of several.", default="the latest")] = None,
    signature: Annotated[str | None, _option("Model", "Of a tensor model.")] = None,
    truncate: Annotated[
        bool, _option("Model", "Cut texts too long for an encoder or its head.", "--truncate")
    ] = False,
    inputs_key: Annotated[
        list[str] | None,
        _option("Input", "The field to run. May repeat for a tensor model.", default="inputs"),
    ] = None,
    targets_key: Annotated[
        str | None, _option("Input", "The field to score.", default="targets")
    ] = None,
    format: Annotated[str | None, _option("Input", "If the file's name does not say.")] = None,
    encoding: Annotated[str | None, _option("Input", "Of text files.", default="detected")] = None,
    delimiter: Annotated[str | None, _option("Input", "Of CSV files.", default="detected")] = None,
    strict: Annotated[bool, _option("Input", "Stop at the first bad record.", "--strict")] = False,
    task: Annotated[str | None, _option("Output", "Starts each name.", default="infer")] = None,
    output_format: Annotated[
        str | None, _option("Output", "jsonl or parquet.", default="jsonl")
    ] = None,
    include_all_inputs: Annotated[
        bool, _option("Output", "Copy every input field.", "--include-all-inputs")
    ] = False,
    input_fields: Annotated[
        list[str] | None, _option("Output", "Copy these input fields.", metavar="A,B")
    ] = None,
    output_ids: Annotated[
        bool, _option("Output", "Add prediction_tokens.", "--output-ids")
    ] = False,
    merge: Annotated[bool, _option("Output", "Join the chunks into one file.")] = True,
    as_json: Annotated[bool, _option("Output", "Print the summary as JSON.", "--json")] = False,
    shard_id: Annotated[int | None, _option("Running", "This job's shard.", default="0")] = None,
    num_shards: Annotated[int | None, _option("Running", "One job each.", default="1")] = None,
    batch_size: Annotated[
        int | None, _option("Running", "Rows or slots.", default="the model's max_batch_size")
    ] = None,
    checkpoint_period: Annotated[
        int | None, _option("Running", "Batches in a chunk.", default="100")
    ] = None,
    workers: Annotated[
        int | None,
        _option("Running", "Model actors; 0 runs without Ray.", default="one a GPU or node"),
    ] = None,
    address: Annotated[
        str | None, _option("Running", "A Ray cluster.", default="RAY_ADDRESS, or a new one")
    ] = None,
    max_tokens: Annotated[
        int | None,
        _option("Decoding", "New tokens.", "--max-tokens", "--max-new-tokens", default="256"),
    ] = None,
    temperature: Annotated[float | None, _option("Decoding", "0 is greedy.", default="0")] = None,
    top_p: Annotated[float | None, _option("Decoding", "Sample from this much mass.")] = None,
    top_k: Annotated[int | None, _option("Decoding", "Sample from this many tokens.")] = None,
    seed: Annotated[int | None, _option("Decoding", "For sampling.", default="0")] = None,
    num_beams: Annotated[int | None, _option("Decoding", "Beam search.", default="1")] = None,
    length_penalty: Annotated[float | None, _option("Decoding", "For beam search.")] = None,
    repetition_penalty: Annotated[float | None, _option("Decoding", "As in transformers.")] = None,
    presence_penalty: Annotated[float | None, _option("Decoding", "As in OpenAI's API.")] = None,
    frequency_penalty: Annotated[float | None, _option("Decoding", "As in OpenAI's API.")] = None,
    stop: Annotated[list[str] | None, _option("Decoding", "End at this text. May repeat.")] = None,
    ignore_eos: Annotated[
        bool, _option("Decoding", "Go on past the end token.", "--ignore-eos")
    ] = False,
    skip_special_tokens: Annotated[
        bool | None, _option("Decoding", "Leave them out of the text.", default="only for T5")
    ] = None,
    dimensions: Annotated[int | None, _option("Model", "Shorten embeddings to this many.")] = None,
    prompt_name: Annotated[
        str | None, _option("Model", "One of an encoder's prompts, such as query.")
    ] = None,
) -> None:
    """Run a model over files. After a failure or a kill, the same command goes on."""
    from modelyard import offline

    options: dict[str, Any] = context.params | {
        "inputs_key": inputs_key or None,
        "input_fields": [name.strip() for names in input_fields or () for name in names.split(",")],
    }
    del options["as_json"]
    # A flag that is left out says nothing, so the model's `defaults` may.
    options |= {name: options[name] or None for name in ("truncate", "ignore_eos", "stop")}
    with reported_failures():
        summary = offline.infer(**options, progress=True)
    if as_json:
        typer.echo(json.dumps(asdict(summary), default=str))
    else:
        _report(summary)
    if summary.errors:
        raise typer.Exit(EXIT_BAD_RECORDS)


def _report(summary: "Summary") -> None:
    typer.echo(f"{summary.records:,} records are in {summary.output}")
    if summary.resumed:
        typer.echo(f"{summary.resumed:,} were finished by an earlier run.")
    if ran := summary.records - summary.resumed:
        typer.echo(
            f"{ran:,} took {summary.seconds:.1f} s ({ran / summary.seconds:,.1f} a second), "
            f"after {summary.startup_seconds:.1f} s of start-up."
        )
    for warning in summary.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if summary.errors:
        typer.echo(f"{summary.errors:,} failed, and have an error record in their place:", err=True)
        for error in summary.first_errors:
            typer.echo(f"  {error}", err=True)
        if unlisted := summary.errors - len(summary.first_errors):
            typer.echo(f"  and {unlisted:,} more", err=True)
