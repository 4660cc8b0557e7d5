"""`modelyard inspect`: its report, for people and as JSON."""

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import asdict

import typer

from modelyard.cli.terminal import printable
from modelyard.config.applications import MODEL_IMPORT_PATHS
from modelyard.core.signatures import Signature
from modelyard.inspection.findings import Findings
from modelyard.inspection.suggestions import Request, config_entry, example_request, model_name

_ADDRESS = "http://127.0.0.1:8000"
_LONGEST_BODY = 2000


def inspect_and_report(source: str, as_json: bool) -> None:
    # Read when TensorFlow is imported. Its start-up notices would bury the report.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from modelyard.inspection.examination import examine

    findings = examine(source, lambda activity: typer.echo(activity, err=True))
    name = model_name(findings.source)
    if not as_json:
        typer.echo("\n".join(_lines(name, findings)))
        return
    request = example_request(name, findings)
    report = asdict(findings) | {"config": {name: config_entry(findings)}}
    del report["trial"]
    typer.echo(json.dumps(report | {"request": request and vars(request)}))


def signature_lines(signature: Signature) -> Iterator[str]:
    traits: list[str] = [signature.method] if signature.method != "predict" else []
    if signature.stateful:
        traits.append("stateful")
    if signature.any_inputs:
        traits.append("takes any inputs")
    if signature.fixed_batch:
        traits.append(f"runs batches of {signature.fixed_batch}")
    yield printable(f"Signature {signature.name}" + (f" ({', '.join(traits)})" if traits else ""))
    yield from (printable(f"  input   {spec}") for spec in signature.inputs)
    yield from (printable(f"  output  {spec}") for spec in signature.outputs)


def _lines(name: str, findings: Findings) -> Iterator[str]:
    yield f"Type: {findings.type}"
    if findings.versions:
        yield f"Versions: {', '.join(map(str, findings.versions))} (the last is shown)"
    yield f"Can: {', '.join(findings.tasks)}"
    for detail, value in findings.details.items():
        yield printable(f"{detail[0].upper()}{detail[1:]}: {value}")
    for signature in findings.signatures:
        yield ""
        yield from signature_lines(signature)
    for warning in findings.warnings:
        yield f"\nWarning: {warning}"

    # A JSON string is a YAML string too.
    keys = (f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in config_entry(findings).items())
    yield "\nIn serve_config.yaml, under `applications`:"
    yield f"  - name: {json.dumps(name)}\n    route_prefix: null"
    yield f"    import_path: {MODEL_IMPORT_PATHS[0]}\n    args: {{{', '.join(keys)}}}"
    if "images" in findings.details:
        yield f"\nThen try:\n  curl {_ADDRESS}/predictions/{name} -T photo.jpg"
    elif request := example_request(name, findings):
        yield f"\nThen try:\n  {_command(request, findings.source)}"
    elif any(signature.any_inputs for signature in findings.signatures):
        yield "\nThere is no request to suggest: the code declares no inputs in MODELYARD."
    else:
        yield "\nThere is no request to suggest: the model ran on none of the made-up inputs."


def _command(request: Request, source: str) -> str:
    curl = f"curl {_ADDRESS}{request.path} -H 'Content-Type: application/json'"
    body = json.dumps(request.body, separators=(",", ":"))
    if len(body) <= _LONGEST_BODY:
        return f"{curl} -d {shlex.quote(body)}"
    return f"modelyard inspect --json {shlex.quote(source)} | jq -c .request.body | {curl} -d @-"
