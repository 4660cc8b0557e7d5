"""What a look at a model's source shows to be wrong. Nothing is fetched, unpacked or loaded."""

import os.path
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from modelyard.cli.check_capture import capture_mistakes
from modelyard.cli.check_clients import client_mistakes
from modelyard.cli.check_code import STATEFUL, check_program, hooks_mistakes
from modelyard.config.applications import valid_model
from modelyard.config.file import ConfigFile
from modelyard.config.mistakes import Mistake
from modelyard.config.schema import ModelConfig
from modelyard.core.errors import LoadError
from modelyard.core.versions import ONLY_VERSION
from modelyard.runtimes.architectures import require_type
from modelyard.sources.formats import holds_checkpoint, refuse_unserved, refuse_unserved_names
from modelyard.sources.uri import hub_file, redact, split_scheme
from modelyard.sources.versions import list_versions


def source_mistakes(file: ConfigFile) -> Iterator[Mistake]:
    """Of each model whose keys are right."""
    yield from hooks_mistakes(file)
    yield from capture_mistakes(file)
    local = file.local_sources()
    for entry in file.listed_models.values():
        if (config := valid_model(entry.keys)) is None:
            continue
        try:
            if entry.name not in local:
                _check_remote(config)
            elif os.path.exists(local[entry.name]):  # noqa: PTH110
                for mistake in _local_mistakes(config, local[entry.name]):
                    yield mistake.under(*entry.location)
        except LoadError as error:
            yield Mistake((*entry.location, "source"), str(error))


def _check_remote(config: ModelConfig) -> None:
    if not config.runtime.declares_formats or config.handler:
        return
    scheme, shown = split_scheme(config.source)[0], redact(config.source)
    formats = config.runtime.file_formats
    # The name of a Hub repository is not that of a file.
    if scheme == "hf" and (name := hub_file(config.source)):
        refuse_unserved_names(shown, [name], formats)
    elif scheme in ("http", "https", "s3", "gs") and not config.source.endswith("/"):
        refuse_unserved_names(shown, PurePosixPath(shown).parts[2:][-1:], formats)


def _local_mistakes(config: ModelConfig, path: Path) -> Iterator[Mistake]:
    listed = {number: Path(found.source) for number, found in list_versions(str(path)).items()}
    versions = listed or {ONLY_VERSION: path}
    has = f"it has {', '.join(map(str, listed))}" if listed else "it has no numbered folders"
    for location, number in _named_versions(config):
        if number not in versions:
            yield Mistake(location, f"version {number} is not in {path}; {has}")
    if versions.keys() == {config.candidate}:
        yield Mistake(("shadow", "version"), f"is the only version in {path}, so none is live")
    for number in config.expected_versions(versions):
        yield from client_mistakes(config, versions[number])
        if config.runtime.runs_code and check_program(versions[number]) and config.shadow:
            yield Mistake(("shadow",), f"{STATEFUL}, as version {number} declares that it is")
        if not config.runtime.declares_formats or config.handler:  # A handler may read any format.
            continue
        refuse_unserved(versions[number], formats=config.runtime.file_formats)
        for file_format in config.runtime.file_formats:
            if not holds_checkpoint(versions[number]):
                file_format.find(versions[number])  # It refuses to choose among several.
        settings = versions[number] / "config.json"
        if config.runtime.model_types and settings.is_file():
            require_type(config.type, settings)


def _named_versions(config: ModelConfig) -> Iterator[tuple[tuple[str | int, ...], int]]:
    yield from ((("labels", label), number) for label, number in config.labels.items())
    yield from ((("traffic", key), key) for key in config.traffic if isinstance(key, int))
    yield from ((("versions",), number) for number in config.versions.specific or ())
    if config.shadow:
        yield ("shadow", "version"), config.shadow.version
