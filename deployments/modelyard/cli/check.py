"""`modelyard check`: Serve's part of a config, Modelyard's part, and its local paths."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ValidationError
from ray.serve.schema import (
    HTTPOptionsSchema,
    ServeApplicationSchema,
    ServeDeploySchema,
    gRPCOptionsSchema,
)

from modelyard.config.file import ConfigFile
from modelyard.config.mistakes import Location, Mistake, mistakes_in, nearest
from modelyard.config.schema import ClusterConfig


def check_config(path: Path) -> ClusterConfig:
    file = ConfigFile.read(path)
    mistakes = [*file.mistakes(), *serve_mistakes(file)]
    # With a working_dir, relative paths are inside an archive that only Ray opens.
    if "working_dir" not in str(file.application.get("runtime_env")):
        mistakes += file.missing_paths()
    file.refuse(mistakes)
    return file.cluster()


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
