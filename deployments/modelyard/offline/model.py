"""Which model a job runs: found in a config, fixed to one version, and known by its content."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import partial
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

from modelyard.config.decoding import DecodingOptions
from modelyard.config.defaults import CHECKPOINT, default_fields
from modelyard.config.file import ConfigFile
from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.contracts import Progress
from modelyard.core.errors import ConfigError, NotFound, excerpt
from modelyard.core.versions import ONLY_VERSION, unknown_version
from modelyard.hosting.image_settings import files_for_images
from modelyard.offline.folder import is_job_file
from modelyard.offline.settings import EMBEDDING_OPTIONS, Settings
from modelyard.runtimes.architectures import require_type
from modelyard.runtimes.model_archive import script_outside
from modelyard.runtimes.python.files import code_beside
from modelyard.runtimes.registry import call_hook
from modelyard.sources.fetch import fetch
from modelyard.sources.store import sha256_of
from modelyard.sources.uri import redact, split_scheme
from modelyard.sources.versions import list_versions

DEFAULT_CONFIG = Path("serve_config.yaml")
_KEYS_AFFECTING_ANSWERS = {"type", "precision", "epoch", "partitions", "batching"}


@dataclass(frozen=True)
class ChosenModel:
    name: str
    config: ModelConfig
    limits: Limits
    version: int
    source: str
    """Of that version."""
    left_to_checkpoint: tuple[str, ...] = ()
    """Under `defaults: checkpoint`, the decoding options that the job does not give."""
    ignores_head: bool = False

    def identity(self, progress: Progress, counts_image_files: bool = True) -> dict[str, Any]:
        """All that decides its answers. Fetches the model."""
        limit = self.limits.max_unpacked_bytes
        fetched = partial(fetch, max_unpacked_bytes=limit, progress=progress)
        fits, formats = partial(require_type, self.config.type), self.config.runtime.file_formats
        paths = {"weights": fetched(self.source, check_config=fits, formats=formats)}
        if self.config.vocabulary:
            paths["vocabulary"] = fetched(self.config.vocabulary)
        if (hook := self.config.runtime.side_files) and paths["weights"].is_file():
            paths |= call_hook(hook, paths["weights"])
        if counts_image_files:
            paths |= files_for_images(paths["weights"])
        if script := script_outside(self.config.handler):
            paths["handler script"] = script
        if self.config.hooks:
            paths["hooks"] = fetched(self.config.hooks)
            paths |= code_beside(paths["hooks"])
        # The first release did not fetch it, and its jobs must still resume. No job reads it.
        ignored = "chat_template.jinja" if split_scheme(self.source)[0] == "hf" else None
        if self.config.runtime.runs_code:
            ignored = "__pycache__"  # It appears when the user imports a file.
        return {
            "name": self.name,
            "source": redact(self.config.source),
            "version": self.version,
            **self.config.model_dump(include=_KEYS_AFFECTING_ANSWERS),
            **({"handler": self.config.handler} if self.config.handler else {}),
            **({"image": self.config.image.steps} if self.config.image else {}),
            **_environment(self.config),
            **({"defaults": [*self.left_to_checkpoint]} if self.left_to_checkpoint else {}),
            **{part: _fingerprint(path, ignored) for part, path in paths.items()},
        }


def choose_model(name: str, config_path: Path | None, settings: Settings) -> ChosenModel:
    cluster = _read_config(config_path).cluster_with(name)
    if name not in cluster.models:
        known = ", ".join(cluster.models) or "none outside a pool"
        raise NotFound(f"There is no model {excerpt(name)} in the config. It has: {known}.")
    config = cluster.models[name]
    config = config.model_copy(update={"max_batch_size": settings.batch_size or config.batch_size})
    if config.runtime.kind == "language" or not config.runtime.might("generate"):
        check_options_apply(name, config, settings, language=config.runtime.kind == "language")

    listed = {number: version.source for number, version in list_versions(config.source).items()}
    sources = listed or {ONLY_VERSION: config.source}
    version = settings.version
    if version is None and not (served := config.live_versions(sources)):
        raise NotFound(f"No version that `versions` asks for is in {redact(config.source)}.")
    version = served[0] if version is None else version
    if version not in sources:
        raise unknown_version(name, version, sources)
    defers = config.defaults == CHECKPOINT and settings.generates
    unset = tuple(sorted(settings.requests([""])[0].unset)) if defers else ()
    return ChosenModel(name, config, cluster.limits, version, sources[version], unset)


def with_model_defaults(settings: Settings, config: ModelConfig) -> Settings:
    """Those of the config's `defaults` that the job's mode has a use for."""
    usable = set() if config.runtime.kind == "language" else {"truncate"}
    if settings.mode == "embed":
        usable.update(EMBEDDING_OPTIONS)
    elif settings.generates and config.runtime.might("generate"):
        usable = set(DecodingOptions.model_fields)
    defaults = default_fields(config.defaults)
    return settings.with_defaults({name: defaults[name] for name in usable & defaults.keys()})


def _read_config(path: Path | None) -> ConfigFile:
    if path is not None or DEFAULT_CONFIG.exists():
        return ConfigFile.read(path or DEFAULT_CONFIG)
    with as_file(files("modelyard") / "cli" / DEFAULT_CONFIG.name) as packaged:
        return ConfigFile.read(packaged)


def check_options_apply(name: str, config: ModelConfig, settings: Settings, language: bool) -> None:
    """An option is never passed over in silence."""
    # Of tensor models only a cross-encoder scores.
    cannot = "embed" if language else None if config.runtime.may_rerank else "score"
    if settings.mode == cannot:
        raise ConfigError(f"Model {name!r}, of type {config.type}, cannot {settings.mode}.")
    stray = [] if language and settings.generates else settings.changed_decoding_options()
    takes_tensors = not language and settings.mode == "predict"
    if settings.signature and not takes_tensors:
        stray.append("signature")
    if len(settings.inputs_key) > 1 and not takes_tensors:
        stray.append("a second inputs_key")
    if settings.truncate and language:
        stray.append("truncate")
    if settings.mode != "embed":
        stray += [option for option in EMBEDDING_OPTIONS if getattr(settings, option) is not None]
    if stray:
        raise ConfigError(
            f"Mode {settings.mode} of model {name!r} has no use for: {', '.join(stray)}."
        )


def _environment(config: ModelConfig) -> dict[str, object]:
    """That of the user's code, with no key that a URL holds."""
    if config.runtime.runs_code and config.python:
        return {"python": config.python}
    listed = sorted(
        re.sub(r"\w+://\S+", lambda url: redact(url[0]), r) for r in config.requirements
    )
    return {"requirements": listed} if listed else {}


def _fingerprint(path: Path, ignored: str | None = None) -> str:
    """Of the files' names and contents, so that a copy made on another day is the same model."""
    if path.is_file():
        return sha256_of(path)
    digest, visited = hashlib.sha256(), set()
    for parent, folders, names in os.walk(path, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:  # a link that leads back up
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(folder for folder in folders if _is_the_models(folder))
        for file in sorted(Path(parent, name) for name in names if _is_the_models(name)):
            if file.is_file() and ignored not in (file.name, file.parent.name):
                digest.update(os.fsencode(file.relative_to(path)) + sha256_of(file).encode())
    return digest.hexdigest()


def _is_the_models(name: str) -> bool:
    """Results are often written inside a training run's folder, beside its checkpoints."""
    return not (name.startswith(".") or is_job_file(name))
