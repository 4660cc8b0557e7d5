"""`hf://` sources: the files of a Hugging Face model that the runtimes read."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.hf_api import ModelInfo

from modelyard.core.contracts import Progress
from modelyard.core.errors import LoadError, excerpt
from modelyard.sources.formats import has_transformers_weights, refuse_unserved_names
from modelyard.sources.hub_client import NoAnswer, describe, download_file, files_of
from modelyard.sources.hub_exports import (
    MODULE_FOLDER,
    SETTINGS_SUFFIXES,
    exported_from,
    external_data,
    is_in_chain,
    settings_beside,
)
from modelyard.sources.model_files import FILE_FORMATS, FileFormat
from modelyard.sources.store import add_files, cached, last_used, path_inside
from modelyard.sources.uri import hub_file, split_hub_model

logger = logging.getLogger(__name__)

_USED_SUFFIXES = (".safetensors", *SETTINGS_SUFFIXES)
_PYTORCH_WEIGHTS = re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin")


def fetch_hub_model(
    source: str,
    progress: Progress,
    check_config: Callable[[Path], object] | None = None,
    formats: Collection[FileFormat] | None = None,
) -> Path:
    repository, revision = split_hub_model(source)
    key, named = f"hf://{repository}@{revision}", hub_file(source)
    readable = FILE_FORMATS if formats is None else formats
    if named:
        refuse_unserved_names(source, [named], readable)
    # Each format is a cache entry of its own, whose key is known without the hub.
    keys = {one: f"{key}/{named or one.suffixes[0]}" for one in readable}
    try:
        model = describe(repository, revision)
    except NoAnswer as error:
        entries = [*keys.values()] if named or formats else [key, *keys.values()]
        copy = next(filter(None, (last_used(entry, progress) for entry in entries)), None)
        if copy := copy or _in_shared_cache(repository, revision, named, formats):
            logger.warning("Hugging Face %s; using the cached copy of %s", error, key)
            return copy
        raise LoadError(
            f"Could not fetch {key}: Hugging Face {error}, and there is no cached copy",
            error.remedy,
        ) from None

    names = list(files_of(model))
    if named and named not in names:
        others = [name for one in readable for name in one.among(names)]
        raise LoadError(
            f"hf://{repository} has no file {excerpt(named)}",
            f"Its models are: {excerpt(others, 400)}.",
        )
    if named or formats or not any(_is_weights(name) for name in names if _is_used(name, names)):
        for one in readable:
            if file := one.choose(source, [named] if named else names):
                fill = partial(_fill_export, repository, model, file, progress)
                return cached(keys[one], model.sha or "", fill, progress)
    return _fetch_checkpoint(repository, key, model, progress, check_config, readable)


def _fill_export(
    repository: str, model: ModelInfo, name: str, progress: Progress, folder: Path
) -> Path:
    """The model's file goes in the top folder, with all that it needs beside it."""
    files, path = files_of(model), PurePosixPath(name)

    def download(names: Mapping[str, str]) -> None:
        for local, remote in names.items():
            download_file(repository, model, files[remote], path_inside(folder, local), progress)

    download(settings_beside(name, files) | {path.name: name})
    data = {local: str(path.parent / local) for local in external_data(folder / path.name)}
    download({local: remote for local, remote in data.items() if remote in files})
    # An export seldom says how its token vectors are pooled. The model that it was made from does.
    base = exported_from(repository, model.card_data and model.card_data.get("base_model"))
    if base and "modules.json" not in files:
        try:
            repository, model = base, describe(base, "main")
        except NoAnswer as error:
            if not error.is_refusal:  # A copy without them would be cached, and pool otherwise.
                raise LoadError(
                    f"Could not fetch the settings of hf://{base}: Hugging Face {error}",
                    error.remedy,
                ) from None
        files = files_of(model)
    download({n: n for n in files if is_in_chain(n) and _is_used(n, files)})
    return folder


def _fetch_checkpoint(
    repository: str,
    key: str,
    model: ModelInfo,
    progress: Progress,
    check_config: Callable[[Path], object] | None,
    formats: Collection[FileFormat],
) -> Path:
    files = files_of(model)
    used = [name for name in files if _is_used(name, files)]

    def download(names: Iterable[str], folder: Path) -> Path:
        for name in names:
            download_file(repository, model, files[name], path_inside(folder, name), progress)
        return folder

    def fill(folder: Path) -> Path:
        if has_config := "config.json" in used:
            download(["config.json"], folder)
            if check_config:
                check_config(folder / "config.json")
        has_weights = any(map(_is_weights, used))
        if not (has_config and has_weights):
            refuse_unserved_names(f"hf://{repository}", files, formats)
        if not has_weights:
            raise LoadError(
                f"hf://{repository} has no weights in safetensors or pytorch_model.bin",
                "Choose a revision that has them, or convert the model and give its folder.",
            )
        return download((name for name in used if name != "config.json"), folder)

    folder = cached(key, model.sha or "", fill, progress)
    # An earlier release fetched fewer kinds of file.
    if missing := [name for name in used if not path_inside(folder, name).exists()]:
        try:
            add_files(key, model.sha or "", partial(download, missing), progress)
        except (OSError, LoadError) as error:
            names = ", ".join(missing)
            logger.warning("Using the cached copy of %s without %s: %s", key, names, error)
    return folder


def _is_weights(name: str) -> bool:
    return name.endswith((".safetensors", ".bin"))


def _is_used(name: str, names: Collection[str]) -> bool:
    path = PurePosixPath(name)
    if len(path.parts) > 1 and not MODULE_FOLDER.fullmatch(str(path.parent)):
        return False
    # Mistral's repositories hold the weights again, in a layout of their own.
    if _PYTORCH_WEIGHTS.fullmatch(path.name) or path.match("consolidated*.safetensors"):
        preferred = path.with_name("model.safetensors")
        return str(preferred) not in names and f"{preferred}.index.json" not in names
    return path.suffix in _USED_SUFFIXES or name == "chat_template.jinja"


def _in_shared_cache(
    repository: str, revision: str, named: str | None, formats: Collection[FileFormat] | None
) -> Path | None:
    """What `hf download` left, which is how a machine without a network is often prepared."""
    found = try_to_load_from_cache(repository, named or "config.json", revision=revision)
    if not isinstance(found, str):
        return None
    if named:
        return Path(found)
    folder = Path(found).parent
    has_file = any(one.names_in(folder) for one in formats or ())
    return folder if has_file or has_transformers_weights(folder) else None
