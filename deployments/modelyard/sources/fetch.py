"""From a model's `source` to a file or folder on this machine."""

from collections.abc import Callable, Collection
from pathlib import Path

from modelyard.core.contracts import Progress, ignore_progress
from modelyard.core.errors import LoadError, summarize
from modelyard.sources.archives import is_archive, unpack
from modelyard.sources.buckets import fetch_objects
from modelyard.sources.model_files import KERAS, FileFormat
from modelyard.sources.store import cached
from modelyard.sources.uri import EXAMPLES, check_source, redact, split_scheme

DEFAULT_MAX_UNPACKED_BYTES = 20 << 30


def fetch(
    source: str,
    *,
    max_unpacked_bytes: int = DEFAULT_MAX_UNPACKED_BYTES,
    progress: Progress = ignore_progress,
    check_config: Callable[[Path], object] | None = None,
    formats: Collection[FileFormat] | None = None,
) -> Path:
    """The model's folder, or its file if it is one file and no archive. Raises `LoadError`.

    The result is shared with other processes, and must not be written to. `check_config` is given
    a Hugging Face model's config.json before its weights are downloaded, and may refuse it.
    `formats` are those of one file that the caller reads, and would have rather than such weights.
    With None, it gets one only from a repository that has no such weights.
    """
    try:
        check_source(source)
    except ValueError as error:
        raise LoadError(f"The source is not valid: {error}", "Correct it in the config.") from None
    try:
        return _dispatch(source, max_unpacked_bytes, progress, check_config, formats)
    except OSError as error:
        raise LoadError(
            f"Could not fetch {redact(source)} ({summarize(error)})",
            "Check permissions and free space, or move the cache with MODELYARD_CACHE.",
        ) from error


def _dispatch(
    source: str,
    max_unpacked_bytes: int,
    progress: Progress,
    check_config: Callable[[Path], object] | None,
    formats: Collection[FileFormat] | None,
) -> Path:
    scheme, rest = split_scheme(source)
    # The HTTP clients are slow to import, and most processes need neither.
    match scheme:
        case "http" | "https":
            from modelyard.sources.web import fetch_url

            return fetch_url(source, max_unpacked_bytes, progress)
        case "hf":
            from modelyard.sources.huggingface import fetch_hub_model

            return fetch_hub_model(source, progress, check_config, formats)
        case "s3" | "gs":
            return fetch_objects(source, max_unpacked_bytes, progress)
        case "example":
            return EXAMPLES / rest
        case _:
            return _fetch_path(Path(source).expanduser().absolute(), max_unpacked_bytes, progress)


def _fetch_path(path: Path, max_unpacked_bytes: int, progress: Progress) -> Path:
    if not path.exists():
        raise LoadError(
            f"There is no file or folder at {path}",
            "Check the path, which must exist on every node. "
            "A model on Hugging Face is written hf://ORG/NAME.",
        )
    # A `.keras` file is a zip. It stays where it is, with the labels or settings beside it.
    if KERAS.among([path.name]) or not (path.is_file() and is_archive(path)):
        return path
    status = path.stat()
    # ctime, because a copy can keep both the size and the mtime.
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return cached(
        str(path),
        stamp,
        lambda folder: unpack(path, folder, max_unpacked_bytes, progress),
        progress,
    )
