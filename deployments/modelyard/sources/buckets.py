"""`s3://` and `gs://` sources, through fsspec."""

import importlib
import logging
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from modelyard.core.contracts import Progress
from modelyard.core.errors import LoadError, summarize
from modelyard.sources.archives import unpack_download
from modelyard.sources.meter import Meter
from modelyard.sources.store import cached, last_used, path_inside
from modelyard.sources.uri import split_scheme

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 16 << 20
# S3's names, then GCS's.
_CHANGE_FIELDS = ("ETag", "LastModified", "generation", "updated")
_REMEDY = "Check the bucket's name, the credentials in the environment, and the network."


@dataclass(frozen=True)
class _Driver:
    package: str
    class_name: str
    extra: str
    options: dict[str, Any]


_S3_LIMITS = {"connect_timeout": 10, "read_timeout": 60, "retries": {"total_max_attempts": 2}}
_DRIVERS = {
    "s3": _Driver("s3fs", "S3FileSystem", "s3", {"config_kwargs": _S3_LIMITS}),
    "gs": _Driver("gcsfs", "GCSFileSystem", "gcs", {"requests_timeout": 60}),
}


@dataclass(frozen=True, order=True)
class StoredFile:
    name: str
    """Relative to the source. Empty when the source is this one file."""
    size: int
    change_mark: str


def list_objects(source: str) -> list[StoredFile]:
    """Every file at or under the source, as it is now."""
    filesystem, root = _connect(source)
    try:
        found = filesystem.find(root, detail=True)
    except FileNotFoundError:
        return []
    except Exception as error:  # Each driver has its own errors.
        raise LoadError(f"Could not list {source} ({summarize(error)})", _REMEDY) from error
    files = sorted(
        StoredFile(
            name.removeprefix(root).removeprefix("/"),
            details["size"],
            " ".join(str(details.get(field)) for field in _CHANGE_FIELDS),
        )
        for name, details in found.items()
        # Consoles and Hadoop mark a folder with an empty object.
        if details["type"] == "file" and not name.endswith(("/", "_$folder$"))
    )
    return [file for file in files if file.name] or files


def fetch_objects(source: str, max_unpacked_bytes: int, progress: Progress) -> Path:
    source = source.rstrip("/")
    filesystem, root = _connect(source)
    try:
        files = list_objects(source)
    except LoadError as error:
        if copy := last_used(source, progress):
            logger.warning("%s; using the cached copy", error.cause)
            return copy
        raise
    if not files:
        raise LoadError(f"There is nothing at {source}", "Check the bucket's name and the path.")

    def fill(folder: Path) -> Path:
        meter = Meter("downloading", sum(file.size for file in files), progress)
        for file in files:
            target = path_inside(folder, file.name or PurePosixPath(root).name)
            target.parent.mkdir(parents=True, exist_ok=True)
            _download(filesystem, f"{root}/{file.name}".rstrip("/"), target, meter)
        if list_objects(source) != files:
            raise LoadError(f"{source} changed during its download", "Let the upload finish.")
        return folder if files[0].name else unpack_download(target, max_unpacked_bytes, progress)

    return cached(source, repr(files), fill, progress)


def _download(filesystem: Any, name: str, target: Path, meter: Meter) -> None:
    try:
        with filesystem.open(name, "rb", cache_type="none") as remote, target.open("wb") as file:
            while chunk := remote.read(_CHUNK_BYTES):
                meter.add(file.write(chunk))
    except Exception as error:
        raise LoadError(f"Could not download {name} ({summarize(error)})", _REMEDY) from error


def _connect(source: str) -> tuple[Any, str]:
    """The file system, which fsspec reuses between calls, and the source's path in it."""
    scheme, path = split_scheme(source)
    driver = _DRIVERS[scheme]
    try:
        filesystem_class = getattr(importlib.import_module(driver.package), driver.class_name)
    except ImportError as error:
        raise LoadError(
            f"{scheme}:// sources need {driver.package}, which is not installed",
            f"Run `pip install 'modelyard[{driver.extra}]'` on every node.",
        ) from error
    try:
        return filesystem_class(use_listings_cache=False, **driver.options), path.rstrip("/")
    except Exception as error:
        raise LoadError(f"Could not connect to {source} ({summarize(error)})", _REMEDY) from error
