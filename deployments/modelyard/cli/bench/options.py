"""`modelyard bench`: its options. This imports nothing slow, so that `--help` is quick."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from modelyard.cli.failures import reported_failures

EXAMPLE = "Example: modelyard bench minilm --max-latency 100 --html bench.html"
MOST_CONCURRENCY, MOST_RATE = 4096, 10**6
EXIT_INTERRUPTED = 130


def _option(panel: str, text: str, *names: str, default: str | bool = True, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=default, **more)


def bench(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model, or NAME@VERSION.")],
    url: Annotated[
        str, typer.Option(envvar="MODELYARD_URL", help="The cluster's address.")
    ] = "http://127.0.0.1:8000",
    concurrency: Annotated[
        str | None,
        _option("Load", "Clients that each wait for an answer.", metavar="1,8", default="a sweep"),
    ] = None,
    rate: Annotated[
        str | None, _option("Load", "Requests a second, sent without waiting.", metavar="50,100")
    ] = None,
    poisson: Annotated[
        bool, _option("Load", "Space a rate's requests at random.", "--poisson")
    ] = False,
    seconds: Annotated[
        float | None, _option("Load", "For each level.", default="5, or 15 to generate")
    ] = None,
    requests: Annotated[
        int | None, _option("Load", "For each level, in place of --seconds.", min=1)
    ] = None,
    warmup: Annotated[float, _option("Load", "Seconds before each level, not counted.")] = 1,
    timeout: Annotated[float, _option("Load", "Seconds until a request counts as failed.")] = 300,
    max_latency: Annotated[
        float | None, _option("Limit", "Find the highest rate under this.", metavar="MS")
    ] = None,
    max_first_token: Annotated[
        float | None, _option("Limit", "Likewise, for the time to the first token.", metavar="MS")
    ] = None,
    percentile: Annotated[int, _option("Limit", "Of those limits: 50, 90, 95 or 99.")] = 99,
    task: Annotated[
        str | None,
        _option("Requests", "Such as embed, predict or chat.", default="the model's main one"),
    ] = None,
    signature: Annotated[str | None, _option("Requests", "Of a tensor model.")] = None,
    rows: Annotated[
        int | None, _option("Requests", "Rows, texts or documents in each.", min=1, max=100_000)
    ] = None,
    shape: Annotated[
        list[str] | None,
        _option("Requests", "Of a made-up input. May repeat.", metavar="NAME:1,224,224,3"),
    ] = None,
    words: Annotated[
        int | None, _option("Requests", "In a made-up text or prompt.", min=1, max=1_000_000)
    ] = None,
    max_tokens: Annotated[
        int | None, _option("Requests", "New tokens.", min=1, default="64")
    ] = None,
    extra: Annotated[
        str | None, _option("Requests", "More fields for a text request.", metavar="JSON")
    ] = None,
    seed: Annotated[
        int | None, _option("Requests", "For made-up requests and --poisson.", default="random")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        _option("Input", "Records or images to send. May repeat.", "--input", metavar="FILE"),
    ] = None,
    inputs_key: Annotated[
        list[str] | None,
        _option("Input", "The field to send. May repeat for a tensor model.", default="inputs"),
    ] = None,
    targets_key: Annotated[str, _option("Input", "The documents, or what to score.")] = "targets",
    format: Annotated[str | None, _option("Input", "If the file's name does not say.")] = None,
    encoding: Annotated[str | None, _option("Input", "Of text files.", default="detected")] = None,
    delimiter: Annotated[str | None, _option("Input", "Of CSV files.", default="detected")] = None,
    html: Annotated[
        Path | None, _option("Output", "Write a page with plots.", metavar="FILE")
    ] = None,
    as_json: Annotated[bool, _option("Output", "Print one JSON object.", "--json")] = False,
) -> None:
    """Measure a model's throughput and latency. Exits with 1 if no load is within the limit."""
    for option, value in [
        ("--seconds", seconds),
        ("--timeout", timeout),
        ("--warmup", warmup or None),
        ("--max-latency", max_latency),
        ("--max-first-token", max_first_token),
    ]:
        _require(value is None or 0 < value < 1e9, option, "should be a number above 0")
    clients = _numbers("--concurrency", concurrency, int, MOST_CONCURRENCY)
    rates = _numbers("--rate", rate, float, MOST_RATE)
    has_limit = bool(max_latency or max_first_token)
    _require(percentile in (50, 90, 95, 99), "--percentile", "should be 50, 90, 95 or 99")
    _require(not (seconds and requests), "--requests", "cannot go with --seconds")
    has_rates = bool(rates) or (has_limit and not clients)
    _require(has_rates or not poisson, "--poisson", "needs --rate, or a limit to search under")
    reading = {"format": format, "encoding": encoding, "delimiter": delimiter}
    _require(bool(inputs or not (inputs_key or any(reading.values()))), "--input", "is missing")
    shapes, fields = dict(map(_shape, shape or ())), _fields(extra)

    from modelyard.cli.bench.command import Plan, run_bench
    from modelyard.cli.bench.levels import Limit, Load
    from modelyard.cli.bench.workload import Asked
    from modelyard.replay.requests import RequestOptions

    keys = inputs_key or ["inputs"]
    plan = Plan(
        asked=Asked(task, signature, rows, words, max_tokens, shapes, fields),
        inputs=inputs or [],
        records=RequestOptions(keys, targets_key, task, signature, max_tokens=max_tokens),
        reading=reading,
        loads=[*(Load(concurrency=n) for n in clients), *(Load(rate=n) for n in rates)],
        limit=Limit(max_latency, max_first_token, percentile) if has_limit else None,
        poisson=poisson,
        seconds=seconds,
        requests=requests,
        warmup_seconds=warmup,
        timeout=timeout,
        seed=seed,
    )
    with reported_failures():
        findings = run_bench(name, url, plan, html, as_json)
    if findings.interrupted:
        raise typer.Exit(EXIT_INTERRUPTED)
    if not findings.passed:
        raise typer.Exit(1)


def _require(holds: bool, option: str, problem: str) -> None:
    if not holds:
        raise typer.BadParameter(problem, param_hint=option)


def _numbers(option: str, text: str | None, kind: type, most: int) -> list[Any]:
    if text is None:
        return []
    # "1,000" would be read as two numbers.
    parts = [part.strip() for part in text.split(",")]
    try:
        numbers = [math.nan if re.match(r"0\d", part) else kind(part) for part in parts]
    except ValueError:
        numbers = [math.nan]
    noun = "whole numbers" if kind is int else "numbers"
    problem = f"should be {noun} above 0 and up to {most}, such as 1,8,64"
    _require(all(0 < number <= most for number in numbers), option, problem)
    return numbers


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    """At the last colon, since a TensorFlow input's name may have one."""
    name, _, sizes = text.rpartition(":")
    is_sound = name and re.fullmatch(r"([1-9]\d{0,9}(,[1-9]\d{0,9}){0,15})?", sizes)
    _require(bool(is_sound), "--shape", "should be like pixels:1,224,224,3")
    return name, tuple(int(size) for size in sizes.split(",") if size)


def _fields(text: str | None) -> dict[str, Any]:
    try:
        fields = json.loads("{}" if text is None else text)
    except (ValueError, RecursionError):
        fields = None
    _require(isinstance(fields, dict), "--extra", """should be like '{"temperature": 0}'""")
    for name in ("model", "max_tokens", "n"):
        _require(name not in fields, "--extra", f"cannot set {name}, which the report relies on")
    return dict(fields)
