"""Formats in which a model is one file, and which file of a folder or a repository is meant."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from modelyard.core.errors import LoadError, excerpt


@dataclass(frozen=True)
class FileFormat:
    name: str
    suffixes: tuple[str, ...]
    remedy: str
    """For a config that gives such a file to a model of another type."""
    subfolder: str = ""
    """Where exporters put it, below the tokenizer and the settings."""
    others: tuple[str, ...] = ()
    """Patterns of files that have such a suffix, and are no such model."""

    def among(self, names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if self._matches(PurePosixPath(name.lower())))

    def choose(self, shown: str, names: Collection[str]) -> str | None:
        """The only one, or the one with the usual name. Raises `LoadError` rather than guess."""
        found = self.among(names)
        usual = (f"model{end}" for end in self.suffixes)
        places = (str(PurePosixPath(at, name)) for name in usual for at in ("", self.subfolder))
        if chosen := next((name for name in places if name in found), None):
            return chosen
        if len(found) > 1:
            raise LoadError(
                f"{shown} holds {len(found)} models: {excerpt(found, 300)}",
                f"Name one as the source, such as {shown.rstrip('/')}/{found[0]}.",
            )
        return found[0] if found else None

    def names_in(self, folder: Path) -> list[str]:
        files = {*folder.glob("*"), *(folder / self.subfolder).glob("*")}
        return self.among(file.relative_to(folder).as_posix() for file in files if file.is_file())

    def find(self, path: Path) -> Path | None:
        """A file is taken at its word, since a download may have any name."""
        if not path.is_dir():
            return path
        name = self.choose(str(path), self.names_in(path))
        return path / name if name else None

    def _matches(self, path: PurePosixPath) -> bool:
        # Archives made on macOS hold a `._NAME` beside each file.
        is_other = path.name.startswith(".") or any(map(path.match, self.others))
        return path.suffix in self.suffixes and not is_other


ONNX = FileFormat("an ONNX model", (".onnx",), "Set `type: onnx`.", subfolder="onnx/")
KERAS = FileFormat(
    "a Keras model",
    (".keras", ".h5", ".hdf5"),
    "Set `type: tensorflow`.",
    others=("tf_model*.h5", "*.weights.h5"),
)
FILE_FORMATS = (ONNX, KERAS)

KERAS_PARTS = ("config.json", "metadata.json", "model.weights.h5")
"""What a `.keras` file holds, besides any `assets/`. Unpacked, they are still that model."""


def refuse_lfs_pointer(file: Path) -> None:
    """What a clone holds in a large file's place, where Git LFS is not installed."""
    with file.open("rb") as opened:
        if opened.read(64).startswith(b"version https://git-lfs"):
            raise LoadError(f"{file} is a Git LFS pointer, not a model", "Run `git lfs pull`.")
