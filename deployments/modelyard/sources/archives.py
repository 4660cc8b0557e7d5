"""Unpacks tar and zip archives, inside their own folder and within a size limit."""

import gzip
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from modelyard.core.contracts import Progress
from modelyard.core.errors import LoadError, excerpt, summarize
from modelyard.sources.meter import Meter
from modelyard.sources.store import path_inside

_CHUNK_BYTES = 1 << 20
_MAX_MEMBERS = 100_000
_ZIP_MAGIC = b"PK\x03\x04"
_GZIP_MAGIC = b"\x1f\x8b\x08"
_MACOS_LITTER = ("__MACOSX", ".DS_Store", "._")
# zipfile raises RuntimeError for a password or an unknown compression method.
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
)

Member = tuple[str, int, IO[bytes] | None]
"""A name, its declared size, and its content; a folder has no content."""


def is_archive(path: Path) -> bool:
    """Judged by the first bytes: a TFLite model with metadata ends in a zip, and is no archive."""
    with path.open("rb") as file:
        head = file.read(262)
    return head.startswith((_ZIP_MAGIC, _GZIP_MAGIC)) or head[257:] == b"ustar"


def unpack(archive: Path, folder: Path, max_bytes: int, progress: Progress) -> Path:
    """Unpack into `folder`, and return it, or the lone folder that the archive holds."""
    with archive.open("rb") as file:
        members = _zip_members if file.read(4) == _ZIP_MAGIC else _tar_members
    try:
        _write(members(archive), folder, max_bytes, Meter("unpacking", None, progress))
    except _DAMAGE as error:
        raise LoadError(
            f"The archive {excerpt(archive.name)} cannot be unpacked ({summarize(error)})",
            "Replace it with a whole tar, tar.gz or zip archive that has no password.",
        ) from error
    if not any(path.is_file() for path in folder.rglob("*")):
        raise LoadError(f"The archive {excerpt(archive.name)} holds no files", "Pack it again.")
    while len(inside := list(folder.iterdir())) == 1 and inside[0].is_dir():
        folder = inside[0]
    return folder


def unpack_download(file: Path, max_bytes: int, progress: Progress) -> Path:
    """Replace a downloaded archive with what it holds. Any other file stays as it is."""
    if not is_archive(file):
        return file
    folder = file.with_name("unpacked" if file.name != "unpacked" else "model")
    model = unpack(file, folder, max_bytes, progress)
    file.unlink()
    return model


def _write(members: Iterator[Member], folder: Path, max_bytes: int, meter: Meter) -> None:
    total_bytes = 0
    for count, (name, size, content) in enumerate(members):
        # Neither library reads past a member's declared size, so the sum is a true bound.
        total_bytes += size
        if total_bytes > max_bytes:
            raise LoadError(
                f"The archive unpacks to more than {max_bytes:,} bytes",
                "If the model is that large, raise limits.max_unpacked_bytes.",
            )
        if count >= _MAX_MEMBERS:
            raise LoadError(
                f"The archive has more than {_MAX_MEMBERS:,} members",
                "Unpack it yourself, and give the folder as the source.",
            )
        target = path_inside(folder, name)
        if any(part.startswith(_MACOS_LITTER) for part in target.relative_to(folder).parts):
            continue
        (target.parent if content else target).mkdir(parents=True, exist_ok=True)
        if content:
            with content, target.open("wb") as file:
                while chunk := content.read(_CHUNK_BYTES):
                    meter.add(file.write(chunk))


def _zip_members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _not_a_file(member.filename)
            is_folder = member.filename.endswith(("/", "\\"))
            yield member.filename, member.file_size, None if is_folder else archive.open(member)


def _tar_members(path: Path) -> Iterator[Member]:
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isdir():
                yield member.name, 0, None
                continue
            # A link becomes a copy of the member it names, so nothing on disk leads elsewhere.
            try:
                content = archive.extractfile(member)
            except (KeyError, RecursionError):
                content = None
            if not isinstance(content, tarfile.ExFileObject):
                raise _not_a_file(member.name)
            yield member.name, content.raw.size, content  # type: ignore[attr-defined]
        _check_tar_end(archive)


def _check_tar_end(archive: tarfile.TarFile) -> None:
    """tarfile takes a cut or garbled header for the end, and stops before gzip's checksum."""
    stream = archive.fileobj
    assert stream is not None
    if stream.tell() < archive.offset:  # Following a link went back.
        stream.seek(archive.offset)
        if any(stream.read(tarfile.BLOCKSIZE)):
            raise tarfile.ReadError("a header is damaged")
    has_end_block = stream.tell() >= archive.offset + tarfile.BLOCKSIZE
    if not has_end_block or stream.read(16 * _CHUNK_BYTES).strip(b"\0"):
        raise tarfile.ReadError("it is cut short, or a header is damaged")


def _not_a_file(name: str) -> LoadError:
    return LoadError(
        f"The archive's member {excerpt(name)} is a link or a device, not a file that it holds",
        "Pack the files themselves, as `tar --dereference` does.",
    )
