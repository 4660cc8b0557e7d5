"""Its options. The work is imported when it runs, so that `--help` is quick."""

import json
import math
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from modelyard.cli.failures import reported_failures

EXAMPLE = (
    "Example: modelyard compare http://old:8501/v1/models/ranker ranker@7 --input requests.jsonl"
)
_SIDE = "NAME, NAME@VERSION, or a model's URL on TF Serving, Triton or multi-model-server."


def _option(panel: str, text: str, *names: str, default: str = "", **more: Any) -> Any:
    return typer.Option(
        *names, help=text, rich_help_panel=panel, show_default=default or False, **more
    )


def _finite(value: float | None) -> float | None:
    """No value is above or below NaN, so it would pass anything."""
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("should be a finite number")
    return value


def _tolerance(text: str, default: str, most: float | None = None) -> Any:
    return _option("Tolerances", text, default=default, min=0, max=most, callback=_finite)


def compare(
    context: typer.Context,
    a: Annotated[str, typer.Argument(metavar="A", help=f"The reference. {_SIDE}")],
    b: Annotated[str, typer.Argument(metavar="B", help="The candidate, in the same forms.")],
    inputs: Annotated[
        list[str], _option("Input", "A file, glob or URL. May repeat.", "--input", metavar="FILE")
    ],
    inputs_key: Annotated[
        list[str] | None,
        _option("Input", "The field to send. May repeat for a tensor model.", default="inputs"),
    ] = None,
    targets_key: Annotated[
        str, _option("Input", "The documents to rank, or the text to score.", default="targets")
    ] = "targets",
    format: Annotated[str | None, _option("Input", "If the file's name does not say.")] = None,
    encoding: Annotated[str | None, _option("Input", "Of text files.", default="detected")] = None,
    delimiter: Annotated[str | None, _option("Input", "Of CSV files.", default="detected")] = None,
    limit: Annotated[int | None, _option("Input", "Only the first so many.", min=1)] = None,
    url: Annotated[
        str,
        _option("Requests", "The cluster.", envvar="MODELYARD_URL", default="127.0.0.1:8000"),
    ] = "http://127.0.0.1:8000",
    task: Annotated[
        str | None,
        _option(
            "Requests",
            "predict, embed, classify, rerank, similarity, tag, generate, chat, score or invoke.",
            default="the first that both can do",
        ),
    ] = None,
    signature: Annotated[str | None, _option("Requests", "Of a tensor model.")] = None,
    truncate: Annotated[
        bool, _option("Requests", "Cut texts too long for an encoder.", "--truncate")
    ] = False,
    max_tokens: Annotated[
        int | None, _option("Requests", "To generate, greedily.", default="64", min=1)
    ] = None,
    content_type: Annotated[
        str | None, _option("Requests", "Of a body for /predictions.", default="by its content")
    ] = None,
    concurrency: Annotated[
        int, _option("Requests", "Records in flight.", default="4", min=1, max=256)
    ] = 4,
    timeout: Annotated[
        float,
        _option("Requests", "Seconds for an answer.", default="300", min=0.001, callback=_finite),
    ] = 300,
    allow_stateful: Annotated[
        bool, _option("Requests", "Run a signature that changes its model.", "--allow-stateful")
    ] = False,
    atol: Annotated[
        float | None, _tolerance("A tensor's absolute error.", "1e-4, less for small tensors")
    ] = None,
    rtol: Annotated[float | None, _tolerance("Its error as a share of A's value.", "1e-4")] = None,
    min_cosine: Annotated[float | None, _tolerance("Of two embeddings.", "0.999", 1)] = None,
    max_length_change: Annotated[float | None, _tolerance("Of an embedding.", "0.01")] = None,
    min_overlap: Annotated[float | None, _tolerance("Of nearest neighbours.", "0.9", 1)] = None,
    max_score_error: Annotated[
        float | None, _tolerance("Of a label, entity, document or target.", "0.01")
    ] = None,
    min_rank_agreement: Annotated[
        float | None, _tolerance("The share of pairs in the same order.", "0.95", 1)
    ] = None,
    max_differing: Annotated[
        float, _tolerance("Percent of records that may differ.", "0", 100)
    ] = 0,
    output_name: Annotated[
        list[str] | None,
        _option("Tolerances", "Compare only this output. May repeat.", metavar="NAME[=B_NAME]"),
    ] = None,
    ignore_dtypes: Annotated[
        bool, _option("Tolerances", "Compare values of different dtypes.", "--ignore-dtypes")
    ] = False,
    squeeze: Annotated[bool, _option("Tolerances", "Ignore axes of size 1.", "--squeeze")] = False,
    skip_bad_records: Annotated[
        bool,
        _option("Tolerances", "Pass over those that both refuse.", "--skip-bad-records"),
    ] = False,
    worst: Annotated[int, _option("Output", "Records to show.", default="5", min=0)] = 5,
    html: Annotated[
        Path | None, _option("Output", "Write a report with plots.", metavar="FILE", dir_okay=False)
    ] = None,
    as_json: Annotated[bool, _option("Output", "Print one JSON object.", "--json")] = False,
) -> None:
    """Send the same records to two models. Exits with 1 unless the answers are the same."""
    from modelyard.cli.compare.report import print_report
    from modelyard.cli.compare.run import run_comparison
    from modelyard.cli.compare.settings import Settings
    from modelyard.comparison import Tolerances
    from modelyard.replay.requests import RequestOptions

    if html and not html.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {html.parent}", param_hint="--html")

    def chosen(kind: type[Any], **more: Any) -> Any:
        given = {field.name: context.params.get(field.name) for field in fields(kind)} | more
        return kind(**{name: value for name, value in given.items() if value is not None})

    settings = chosen(
        Settings,
        output_name=output_name or (),
        requests=chosen(RequestOptions, inputs_key=inputs_key or None, truncate=truncate or None),
        tolerances=chosen(Tolerances, same_dtypes=not ignore_dtypes),
    )
    with reported_failures():
        tally, result = run_comparison(a, b, settings)
        if as_json:
            typer.echo(json.dumps(result, indent=2))
        else:
            print_report(result)
        if html:
            from modelyard.cli.compare.page import write_report

            write_report(html, tally, result)
    if result["verdict"] != "same":
        raise typer.Exit(1)
