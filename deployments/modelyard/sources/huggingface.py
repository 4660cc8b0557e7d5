"""`hf://` sources: the files of a Hugging Face model that the runtimes read."""

import logging
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.hf_api import ModelInfo, RepoSibling
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from modelyard.core.contracts import Progress
from modelyard.core.errors import LoadError
from modelyard.sources.download import CONNECT_SECONDS, declared_size, open_url, save
from modelyard.sources.formats import has_transformers_weights, refuse_unserved_names
from modelyard.sources.meter import Meter
from modelyard.sources.store import add_files, cached, last_used, path_inside, sha256_of
from modelyard.sources.uri import split_hub_model

logger = logging.getLogger(__name__)

_USED_SUFFIXES = (".safetensors", ".json", ".txt", ".model")
_PYTORCH_WEIGHTS = re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin")
# sentence-transformers keeps its modules in folders such as 1_Pooling and 2_Dense.
_MODULE_FOLDER = re.compile(r"\d+_\w+")
_REMEDY = (
    "Check the name and the revision, set HF_TOKEN if the model is private or gated, "
    "or give a local copy as the source."
)
_OFFLINE_REMEDY = (
    "Check the network and HF_HUB_OFFLINE, name a mirror in HF_ENDPOINT, "
    "or give a local copy as the source."
)


def fetch_hub_model(
    source: str, progress: Progress, check_config: Callable[[Path], object] | None = None
) -> Path:
    repository, revision = split_hub_model(source)
    key = f"hf://{repository}@{revision}"
    try:
        model = HfApi().model_info(
            repository, revision=revision, files_metadata=True, timeout=CONNECT_SECONDS
        )
    except Exception as error:  # The client's network errors share no base class with its own.
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        reason = f"answered {status}" if status else f"cannot be reached ({type(error).__name__})"
        if copy := last_used(key, progress) or _in_shared_cache(repository, revision):
            logger.warning("Hugging Face %s; using the cached copy of %s", reason, key)
            return copy
        raise LoadError(
            f"Could not fetch {key}: Hugging Face {reason}, and there is no cached copy",
            _REMEDY if status in (401, 403, 404) else _OFFLINE_REMEDY,
        ) from None

    files = {file.rfilename: file for file in model.siblings or ()}
    used = [name for name in files if _is_used(name, files)]

    def download(names: Iterable[str], folder: Path) -> Path:
        for name in names:
            _download(repository, model, files[name], folder, progress)
        return folder

    def fill(folder: Path) -> Path:
        if has_config := "config.json" in used:
            download(["config.json"], folder)
            if check_config:
                check_config(folder / "config.json")
        has_weights = any(name.endswith((".safetensors", ".bin")) for name in used)
        if not (has_config and has_weights):
            refuse_unserved_names(f"hf://{repository}", files)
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


def _download(
    repository: str, model: ModelInfo, file: RepoSibling, folder: Path, progress: Progress
) -> None:
    target = path_inside(folder, file.rfilename)
    url = hf_hub_url(repository, file.rfilename, revision=model.sha)
    with open_url(url, _REMEDY, build_hf_headers()) as response:
        meter = Meter(f"downloading {target.name}", declared_size(response), progress)
        save(response, target, meter)
    if file.lfs and sha256_of(target) != file.lfs.sha256:
        raise LoadError(
            f"{file.rfilename} of hf://{repository} does not match its published checksum",
            "Try again, and check any proxy or mirror on the way.",
        )


def _is_used(name: str, names: Collection[str]) -> bool:
    path = PurePosixPath(name)
    if len(path.parts) > 1 and not _MODULE_FOLDER.fullmatch(str(path.parent)):
        return False
    # Mistral's repositories hold the weights again, in a layout of their own.
    if _PYTORCH_WEIGHTS.fullmatch(path.name) or path.match("consolidated*.safetensors"):
        preferred = path.with_name("model.safetensors")
        return str(preferred) not in names and f"{preferred}.index.json" not in names
    return path.suffix in _USED_SUFFIXES or name == "chat_template.jinja"


def _in_shared_cache(repository: str, revision: str) -> Path | None:
    """What `hf download` left, which is how a machine without a network is often prepared."""
    config = try_to_load_from_cache(repository, "config.json", revision=revision)
    if isinstance(config, str) and has_transformers_weights(Path(config).parent):
        return Path(config).parent
    return None
