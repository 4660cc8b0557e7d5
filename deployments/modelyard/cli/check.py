"""`modelyard check`: Serve's part of a config, Modelyard's part, and its sources."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any, NoReturn

import typer
from pydantic import BaseModel, ValidationError
from ray.serve.schema import (
    DeploymentSchema,
    HTTPOptionsSchema,
    ServeApplicationSchema,
    ServeDeploySchema,
    gRPCOptionsSchema,
)

from modelyard.cli.check_pools import folder_mistakes, pool_warnings, pooled_names
from modelyard.cli.check_sources import source_mistakes
from modelyard.config.applications import (
    CALLBACK,
    CALLBACK_VARIABLE,
    IMPORT_PATHS,
    INGRESS_NAME,
    MODEL_IMPORT_PATHS,
    MODEL_NAME,
    POOL_IMPORT_PATHS,
    POOL_NAME,
    is_ingress,
    is_ours,
    is_pool,
)
from modelyard.config.exposure import exposure_warning
from modelyard.config.file import ConfigFile
from modelyard.config.mistakes import Location, Mistake, mistakes_in, nearest
from modelyard.config.schema import ClusterConfig, section
from modelyard.core.errors import ConfigError, excerpt
from modelyard.protocols.wire.keys import ApiKeys
from modelyard.ray_internals import validate_route_prefix


def check_and_report(path: Path, as_json: bool) -> None:
    if as_json:
        _report_as_json(path)
    file = ConfigFile.read(path)
    models = _check_with_sources(file).models
    for warning in config_warnings(file):
        typer.echo(f"Warning: {warning}", err=True)
    pools = [f"{len(names):,} in pool {pool}" for pool, names in pooled_names(file).items()]
    typer.echo(f"{path} is valid. Models: {', '.join([*models, *pools]) or 'none'}.")


def check_config(file: ConfigFile) -> ClusterConfig:
    """For a cluster that is to start. It can serve other versions while a source is mended."""
    file.refuse(_all_mistakes(file))
    return file.cluster()


def _check_with_sources(file: ConfigFile) -> ClusterConfig:
    file.refuse([*_all_mistakes(file), *source_mistakes(file), *folder_mistakes(file)])
    return file.cluster()


def config_warnings(file: ConfigFile) -> list[str]:
    """`file` has passed `check_config`."""
    warning = exposure_warning(file.document, ApiKeys.from_environment().required)
    has_models = file.models or file.pools
    empty = None if has_models else "It has no models, so every request for one will get a 404."
    overridden = (
        f"`ray_actor_options` for {excerpt(override['name'])} in `deployments` replaces all of "
        "Modelyard's, with the settings that make it fast. Prefer `cpus` and `gpus`."
        for application in file.applications
        if is_ours(application)
        for override in application.get("deployments", ())
        if "ray_actor_options" in override
    )
    in_sources = map(file.worded, [*source_mistakes(file), *folder_mistakes(file)])
    return list(filter(None, (warning, empty, *overridden, *in_sources, *pool_warnings(file))))


def _report_as_json(path: Path) -> NoReturn:
    report: dict[str, object] = {"valid": False, "mistakes": [], "warnings": [], "models": []}
    try:
        file = ConfigFile.read(path)
        models = list(_check_with_sources(file).models)
        models += [name for names in pooled_names(file).values() for name in names]
        report |= {"valid": True, "warnings": config_warnings(file), "models": models}
    except ConfigError as error:
        # Each line of the error is `PATH:LINE: MESSAGE`, or `PATH: MESSAGE` for the whole file.
        found = re.findall(rf"^{re.escape(str(path))}:(?:(\d+):)? (.*)", str(error), re.MULTILINE)
        report["mistakes"] = [{"line": int(n) if n else None, "message": text} for n, text in found]
    typer.echo(json.dumps(report, indent=2))
    raise typer.Exit(0 if report["valid"] else 1)


def _all_mistakes(file: ConfigFile) -> list[Mistake]:
    return [*portable_mistakes(file), *file.missing_paths()]


def portable_mistakes(file: ConfigFile) -> list[Mistake]:
    """Those that are mistakes on any machine."""
    own = file.mistakes()
    # Serve words a repeated name or route for the whole list, and so without its line.
    repeats_are_worded = any(found.location[2:] in (("name",), ("route_prefix",)) for found in own)
    serves = (
        found
        for found in serve_mistakes(file)
        if not (repeats_are_worded and found.location == ("applications",))
    )
    return [*own, *serves, *_port_mistakes(file)]


def serve_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    try:
        ServeDeploySchema.model_validate(file.document)
    except ValidationError as error:
        yield from mistakes_in(error)
    # Serve passes over keys that it does not know; a misspelt `host` would open every interface.
    yield from _unknown_keys(file.document, ServeDeploySchema, ())
    for key, schema in (("http_options", HTTPOptionsSchema), ("grpc_options", gRPCOptionsSchema)):
        yield from _unknown_keys(file.document.get(key), schema, (key,))
    # Serve finds the rest only once Ray runs.
    for index, application in enumerate(file.applications):
        yield from (m.under("applications", index) for m in _application_mistakes(application))
    yield from _callback_mistakes(file)


def _application_mistakes(application: object) -> Iterator[Mistake]:
    path = application.get("import_path") if isinstance(application, dict) else None
    if not (isinstance(application, dict) and str(path).startswith("modelyard.")):
        return
    if not is_ours(application):
        hint = nearest(str(path), [IMPORT_PATHS[0], MODEL_IMPORT_PATHS[0], POOL_IMPORT_PATHS[0]])
        yield Mistake(("import_path",), f"is not one of Modelyard's; {hint}")
        return
    yield from _unknown_keys(application, ServeApplicationSchema, ())
    yield from _override_mistakes(application)
    prefix = application.get("route_prefix")
    try:
        validate_route_prefix(prefix if isinstance(prefix, str) else None)
    except ValueError as error:
        yield Mistake(("route_prefix",), str(error))


def _override_mistakes(application: dict[str, Any]) -> Iterator[Mistake]:
    bound = map(str, section(application.get("args"), "models"))
    own = POOL_NAME if is_pool(application) else MODEL_NAME
    names = [*bound, INGRESS_NAME] if is_ingress(application) else [own]
    overrides = application.get("deployments")
    for index, override in enumerate(overrides if isinstance(overrides, list) else ()):
        where = ("deployments", index)
        yield from _unknown_keys(override, DeploymentSchema, where)
        name = override.get("name") if isinstance(override, dict) else None
        if isinstance(name, str) and name not in names:
            hint = nearest(name, names)
            yield Mistake((*where, "name"), f"is no deployment of this application; {hint}")


def _callback_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    """A callback that cannot be imported keeps Serve from starting at all."""
    where = ("controller_options", "runtime_env", "env_vars")
    callback = str(reduce(section, where, file.document).get(CALLBACK_VARIABLE))
    if callback.startswith("modelyard.") and callback.replace(":", ".") != CALLBACK:
        yield Mistake((*where, CALLBACK_VARIABLE), f"should be {CALLBACK}, got {excerpt(callback)}")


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
