"""Finds the code that multi-model-server or SageMaker would run for a folder. Nothing is run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from modelyard.core.errors import LoadError, excerpt, summarize
from modelyard.runtimes.text_files import read_json

_MANIFESTS = ("MAR-INF/MANIFEST.json", "MANIFEST.json")
_SAGEMAKER_FUNCTIONS = re.compile(rb"\b((model|transform|input|predict|output)_fn|input_handler)\b")
_HANDLE = re.compile(rb"^def handle\b", re.MULTILINE)


@dataclass(frozen=True)
class Handler:
    server: Literal["multi-model-server", "sagemaker"]
    module: str
    function: str | None = None
    file: Path | None = None
    """None for a module that the archive does not hold."""

    def __str__(self) -> str:
        return excerpt(f"{self.module}:{self.function}" if self.function else self.module)


def manifest_model(folder: Path) -> dict[str, Any]:
    """The manifest's section on the model, with today's keys also for one from before 1.0."""
    path = next((folder / name for name in _MANIFESTS if (folder / name).is_file()), None)
    match path and read_json(path):
        case {"model": dict(model)}:
            return model
        case {"Model": dict(model)}:
            return {"handler": model.get("Service"), "modelName": model.get("Model-Name")}
    return {}


def find_handler(folder: Path) -> Handler | None:
    if entry := manifest_model(folder).get("handler"):
        module, function = _split(str(entry))
        module = module.rpartition("/")[2]  # as multi-model-server does
        return Handler("multi-model-server", module, function, _module_file(module, folder))
    usual = [folder / "code" / "inference.py", folder / "inference.py"]
    scripts = [*usual, *sorted(folder.glob("code/[!.]*.py"))]
    for script in scripts:
        if script.is_file() and _SAGEMAKER_FUNCTIONS.search(script.read_bytes()):
            return Handler("sagemaker", script.stem, file=script)
    return None


def chosen_handler(folder: Path, entry: bool | str) -> Handler:
    """For the config's `handler` key."""
    if isinstance(entry, str):
        return _named_handler(folder, entry)
    if (handler := find_handler(folder)) is None:
        raise LoadError(
            f"{folder} has no manifest that names a handler, and no script with SageMaker's "
            "functions in its code folder",
            "Name the entry point, as in `handler: service.py`, or remove `handler`.",
        )
    return handler


def script_outside(entry: bool | str) -> Path | None:
    """The file that the config's `handler` names by an absolute path."""
    is_absolute = isinstance(entry, str) and entry.startswith("/")
    return _module_file(_split(str(entry))[0], Path("/")) if is_absolute else None


def _named_handler(folder: Path, entry: str) -> Handler:
    """`entry` is FILE or MODULE, and perhaps `:FUNCTION`. A relative one is in the archive."""
    module, function = _split(entry)
    file = _module_file(module, folder) or _module_file(module, folder / "code")
    if file is None:
        if "/" in module or entry.partition(":")[0].endswith(".py"):
            raise LoadError(
                f"The handler {excerpt(entry)} is not in {folder}",
                "Name a file in the archive or in its code folder, or give an absolute path.",
            )
        return Handler("multi-model-server", module, function)
    code = file.read_bytes()
    is_script = not function and not _HANDLE.search(code) and _SAGEMAKER_FUNCTIONS.search(code)
    name = module.rpartition("/")[2]
    return Handler("sagemaker" if is_script else "multi-model-server", name, function, file)


@contextmanager
def suggesting_handler(path: Path) -> Iterator[None]:
    """Around the search for a graph, which an archive lacks if its code builds the network."""
    try:
        yield
    except LoadError as error:
        if not (path.is_dir() and (handler := find_handler(path))):
            raise
        remedy = f"To run its handler {handler}, set `handler: true` with `type: mxnet`."
        raise LoadError(error.cause, f"{error.remedy} {remedy}") from error


def declared_inputs(folder: Path, prefix: str = "model") -> dict[str, tuple[int, ...]]:
    """From SageMaker's NAME-shapes.json, or signature.json. 0 is a size left open."""
    candidates = (f"{prefix}-shapes.json", "model-shapes.json", "signature.json")
    path = next((folder / name for name in candidates if (folder / name).exists()), None)
    if path is None:
        return {}
    document = read_json(path)
    try:
        return {
            entry.get("data_name") or entry["name"]: tuple(
                max(int(size or 0), 0) for size in entry.get("data_shape") or entry["shape"]
            )
            for entry in (document["inputs"] if isinstance(document, dict) else document)
        }
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise LoadError(
            f"{path.name} does not give each input's name and shape ({summarize(error)})",
            "Correct it or remove it: shapes need not be declared.",
        ) from error


def _split(entry: str) -> tuple[str, str | None]:
    module, _, function = entry.partition(":")
    return module.removesuffix(".py"), function or None


def _module_file(module: str, folder: Path) -> Path | None:
    stem = folder / (module if "/" in module else module.replace(".", "/"))
    return next((f for f in (Path(f"{stem}.py"), stem / "__init__.py") if f.is_file()), None)
