"""Asks the Hugging Face Hub about a repository, and downloads its files."""

from pathlib import Path

from huggingface_hub import HfApi, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.hf_api import ModelInfo, RepoSibling
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from modelyard.core.contracts import Progress
from modelyard.core.errors import LoadError
from modelyard.sources.download import CONNECT_SECONDS, declared_size, open_url, save
from modelyard.sources.meter import Meter
from modelyard.sources.store import sha256_of

_REMEDY = (
    "Check the name and the revision, set HF_TOKEN if the model is private or gated, "
    "or give a local copy as the source."
)
_OFFLINE_REMEDY = (
    "Check the network and HF_HUB_OFFLINE, name a mirror in HF_ENDPOINT, "
    "or give a local copy as the source."
)


class NoAnswer(Exception):
    def __init__(self, error: Exception) -> None:
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        self.is_refusal = status in (401, 403, 404)
        self.remedy = _REMEDY if self.is_refusal else _OFFLINE_REMEDY
        super().__init__(
            f"answered {status}" if status else f"cannot be reached ({type(error).__name__})"
        )


def describe(repository: str, revision: str) -> ModelInfo:
    try:
        return HfApi().model_info(
            repository, revision=revision, files_metadata=True, timeout=CONNECT_SECONDS
        )
    except Exception as error:  # The client's network errors share no base class with its own.
        raise NoAnswer(error) from None


def files_of(model: ModelInfo) -> dict[str, RepoSibling]:
    return {file.rfilename: file for file in model.siblings or ()}


def download_file(
    repository: str, model: ModelInfo, file: RepoSibling, target: Path, progress: Progress
) -> None:
    url = hf_hub_url(repository, file.rfilename, revision=model.sha)
    with open_url(url, _REMEDY, build_hf_headers()) as response:
        meter = Meter(f"downloading {target.name}", declared_size(response), progress)
        save(response, target, meter)
    if file.lfs and sha256_of(target) != file.lfs.sha256:
        raise LoadError(
            f"{file.rfilename} of hf://{repository} does not match its published checksum",
            "Try again, and check any proxy or mirror on the way.",
        )
