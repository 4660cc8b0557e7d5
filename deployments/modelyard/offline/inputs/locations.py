"""Paths, globs and URLs -> streams of bytes, unpacked if they are gzip."""

import glob
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import fsspec

from modelyard.core.captures import FILE_PATTERN
from modelyard.core.errors import ConfigError, summarize
from modelyard.sources.uri import redact, split_scheme

BLOCK_BYTES = 1 << 16
GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)

_GZIP_MAGIC = b"\x1f\x8b\x08"
_WEB = ("http", "https")
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}


@dataclass(frozen=True)
class Location:
    path: str
    """As it is shown: relative if it was given so, and without a password or a signature."""
    address: str
    """An absolute path or a whole URL, which means the same in another working folder."""

    @contextmanager
    def open_stored(
        self, *, seekable: bool = False
    ) -> Iterator["io.BufferedReader[_GuardedStream]"]:
        """The bytes as they are stored. A failure to get them is a `ConfigError`."""
        scheme = split_scheme(self.address)[0]
        # Reading from start to end needs no range requests, which some web servers lack.
        options = {"block_size": 0} if scheme in _WEB and not seekable else {}
        with _reading(self):
            if scheme:
                filesystem, name = _connect(self.address)
                file = filesystem.open(name, "rb", **options)
            else:
                file = Path(self.address).open("rb", buffering=0)  # noqa: SIM115
        with file, io.BufferedReader(_GuardedStream(file, self), BLOCK_BYTES) as stream:
            yield stream

    @contextmanager
    def open(self, *, seekable: bool = False) -> Iterator[BinaryIO]:
        """The content. Reading it raises one of `GZIP_ERRORS` where an archive is damaged."""
        with self.open_stored(seekable=seekable) as stream:
            if stream.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
                with gzip.GzipFile(fileobj=stream) as unpacked:
                    yield cast(BinaryIO, unpacked)
            else:
                yield stream

    def blocks(self) -> Iterator[bytes]:
        """The content as far as it can be unpacked. Damage is for the readers to report."""
        with self.open() as stream, suppress(*GZIP_ERRORS):
            while block := cast(io.BufferedIOBase, stream).read1(BLOCK_BYTES):
                yield block

    def head(self) -> bytes:
        """The start of the content, from which its kind is told."""
        head = b""
        for block in self.blocks():
            head += block
            if len(head) >= BLOCK_BYTES:
                break
        return head


def describe_gzip_error(error: Exception) -> str:
    if isinstance(error, EOFError):
        return "the gzip file is cut short here, and whatever followed is missing"
    return f"the gzip file is damaged ({error}): earlier records may be wrong, later ones are lost"


def expand(patterns: Sequence[str]) -> list[Location]:
    """Each pattern's files in sorted order. A file that is matched twice is listed once."""
    if not patterns:
        raise ConfigError("No input file was given")
    found: dict[str, Location] = {}
    for pattern in patterns:
        matches = _match_remote(pattern) if split_scheme(pattern)[0] else _match_local(pattern)
        if not matches:
            raise ConfigError(f"No file matches {redact(pattern)}")
        for location in sorted(matches, key=lambda match: match.path):
            found.setdefault(location.address, location)
    return list(found.values())


def _match_local(pattern: str) -> list[Location]:
    path = Path(pattern).expanduser()
    with _reading(Location(pattern, pattern)):
        if path.is_dir():
            if captured := list(path.glob(FILE_PATTERN)):
                return [Location(str(file), str(file.absolute())) for file in captured]
            raise ConfigError(f"{pattern} is a folder. Name its files, as in '{path / '*.jsonl'}'")
        if path.exists() and not path.is_file():
            raise ConfigError(f"{pattern} is a pipe or a device. Save it to a file first")
        # A name that exists is taken as it is, brackets and all.
        names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        return [Location(n, str(Path(n).absolute())) for n in names if not Path(n).is_dir()]


def _match_remote(pattern: str) -> list[Location]:
    scheme = split_scheme(pattern)[0]
    if scheme in _WEB:
        return [Location(redact(pattern), pattern)]
    with _reading(Location(redact(pattern), pattern)):
        filesystem, name = _connect(pattern)
        if filesystem.isfile(name):
            return [Location(redact(pattern), pattern)]
        found = filesystem.glob(name, detail=True)
    urls = [f"{scheme}://{name}" for name, details in found.items() if details["type"] == "file"]
    return [Location(url, url) for url in urls if not url.endswith("/")]


def _connect(url: str) -> tuple[Any, str]:
    scheme, rest = split_scheme(url)
    try:
        filesystem, name = fsspec.url_to_fs(f"{scheme}://{rest}", use_listings_cache=False)
    except ImportError as error:
        extra = _EXTRAS.get(scheme)
        remedy = f"Run `pip install 'modelyard[{extra}]'` on every node" if extra else error
        raise ConfigError(
            f"{scheme}:// inputs need a package that is not installed. {remedy}"
        ) from error
    return filesystem, name


@contextmanager
def _reading(location: Location) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # Each driver has its own errors.
        cause = summarize(error).replace(location.address, location.path)
        if query := location.address.partition("?")[2]:
            cause = cause.replace(query, "")
        raise ConfigError(f"Could not read {location.path} ({cause})") from error


class _GuardedStream(io.RawIOBase):
    """Keeps a failing disk or network, which a rerun may get past, from passing for bad records."""

    def __init__(self, file: Any, location: Location) -> None:
        self._file = file
        self._location = location

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._file.tell())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _reading(self._location):
            return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _reading(self._location):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
