"""`modelyard check`: Serve's part of a config, Modelyard's part, and its local paths."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import typer
from pydantic import BaseModel, ValidationError
from ray.serve.schema import (
    HTTPOptionsSchema,
    ServeApplicationSchema,
    ServeDeploySchema,
    gRPCOptionsSchema,
)

from modelyard.config.exposure import exposure_warning
from modelyard.config.file import ConfigFile
from modelyard.config.mistakes import Location, Mistake, mistakes_in, nearest
from modelyard.config.schema import ClusterConfig
from modelyard.core.errors import ConfigError
from modelyard.protocols.wire.keys import ApiKeys


def check_and_report(path: Path, as_json: bool) -> None:
    if as_json:
        _report_as_json(path)
    file = ConfigFile.read(path)
    models = check_config(file).models
    for warning in config_warnings(file):
        typer.echo(f"Warning: {warning}", err=True)
    typer.echo(f"{path} is valid. Models: {', '.join(models)}.")


def check_config(file: ConfigFile) -> ClusterConfig:
    file.refuse(_all_mistakes(file))
    return file.cluster()


def config_warnings(file: ConfigFile) -> list[str]:
    """`file` has passed `check_config`."""
    warning = exposure_warning(file.document, ApiKeys.from_environment().required)
    return [warning] if warning else []


def _report_as_json(path: Path) -> NoReturn:
    report: dict[str, object] = {"valid": False, "mistakes": [], "warnings": [], "models": []}
    try:
        file = ConfigFile.read(path)
        models = list(check_config(file).models)
        report |= {"valid": True, "warnings": config_warnings(file), "models": models}
    except ConfigError as error:
        # Each line of the error is `PATH:LINE: MESSAGE`, or `PATH: MESSAGE` for the whole file.
        found = re.findall(rf"^{re.escape(str(path))}:(?:(\d+):)? (.*)", str(error), re.MULTILINE)
        report["mistakes"] = [{"line": int(n) if n else None, "message": text} for n, text in found]
    typer.echo(json.dumps(report, indent=2))
    raise typer.Exit(0 if report["valid"] else 1)


def _all_mistakes(file: ConfigFile) -> list[Mistake]:
    mistakes = [*file.mistakes(), *serve_mistakes(file)]
    # With a working_dir, relative paths are inside an archive that only Ray opens.
    if "working_dir" not in str(file.application.get("runtime_env")):
        mistakes += file.missing_paths()
    return mistakes


def serve_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    try:
        ServeDeploySchema.model_validate(file.document)
    except ValidationError as error:
        yield from mistakes_in(error)
    # Serve passes over keys that it does not know; a misspelt `host` would open every interface.
    yield from _unknown_keys(file.document, ServeDeploySchema, ())
    yield from _unknown_keys(file.application, ServeApplicationSchema, file.application_location)
    for key, schema in (("http_options", HTTPOptionsSchema), ("grpc_options", gRPCOptionsSchema)):
        yield from _unknown_keys(file.document.get(key), schema, (key,))


def _unknown_keys(section: object, schema: type[BaseModel], where: Location) -> Iterator[Mistake]:
    for key in section if isinstance(section, dict) else ():
        if key not in schema.model_fields:
            yield Mistake((*where, key), f"unknown key; {nearest(str(key), schema.model_fields)}")
