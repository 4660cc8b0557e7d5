"""`modelyard check`: Serve's part of a config, Modelyard's part, and its local paths."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import typer
from pydantic import BaseModel, ValidationError
from ray.serve._private.utils import validate_route_prefix
from ray.serve.schema import (
    DeploymentSchema,
    HTTPOptionsSchema,
    ServeApplicationSchema,
    ServeDeploySchema,
    gRPCOptionsSchema,
)

from modelyard.app import INGRESS_NAME
from modelyard.config.exposure import exposure_warning
from modelyard.config.file import ConfigFile
from modelyard.config.mistakes import Location, Mistake, mistakes_in, nearest
from modelyard.config.schema import ClusterConfig, section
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
    mistakes = [*file.mistakes(), *serve_mistakes(file), *_port_mistakes(file)]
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
    # Serve finds the rest only once Ray runs.
    yield from _override_mistakes(file)
    prefix = file.application.get("route_prefix")
    try:
        validate_route_prefix(prefix if isinstance(prefix, str) else None)
    except ValueError as error:
        yield Mistake((*file.application_location, "route_prefix"), str(error))


def _override_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    names = [*map(str, section(file.application.get("args"), "models")), INGRESS_NAME]
    overrides = file.application.get("deployments")
    for index, override in enumerate(overrides if isinstance(overrides, list) else ()):
        where = (*file.application_location, "deployments", index)
        yield from _unknown_keys(override, DeploymentSchema, where)
        name = override.get("name") if isinstance(override, dict) else None
        if isinstance(name, str) and name not in names:
            yield Mistake((*where, "name"), f"is no model's name; {nearest(name, names)}")


def _port_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    try:
        http = HTTPOptionsSchema.model_validate(section(file.document, "http_options"))
        grpc = gRPCOptionsSchema.model_validate(section(file.document, "grpc_options"))
    except ValidationError:  # Reported with Serve's other findings.
        return
    for key, port in (("http_options", http.port), ("grpc_options", grpc.port)):
        if not 0 < port < 2**16:
            yield Mistake((key, "port"), f"should be from 1 to 65535, got {port}")
    if grpc.grpc_servicer_functions and grpc.port == http.port:
        yield Mistake(("grpc_options", "port"), f"should differ from HTTP's, got {grpc.port}")


def _unknown_keys(given: object, schema: type[BaseModel], where: Location) -> Iterator[Mistake]:
    for key in given if isinstance(given, dict) else ():
        if key not in schema.model_fields:
            yield Mistake((*where, key), f"unknown key; {nearest(str(key), schema.model_fields)}")
