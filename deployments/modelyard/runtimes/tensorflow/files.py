"""Recognises a SavedModel or a Keras file without importing TensorFlow."""

from pathlib import Path

from modelyard.sources.formats import holds_checkpoint
from modelyard.sources.model_files import KERAS, KERAS_PARTS

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_READ_BESIDE = ("labels.txt", "synset.txt", "preprocessor_config.json", "signature.json")


def is_saved_model(path: Path) -> bool:
    return (path / "saved_model.pb").exists() or (path / "saved_model.pbtxt").exists()


def is_tensorflow_model(path: Path) -> bool:
    """A Keras file beside another model is taken for what that one was converted from."""
    if path.is_file():
        return _is_keras_file(path)
    has_keras = _is_unpacked_keras(path) or bool(KERAS.names_in(path))
    return is_saved_model(path) or (has_keras and not holds_checkpoint(path))


def find_keras_model(path: Path) -> Path | None:
    """Its file, or the folder that a `.keras` file was unpacked to. A SavedModel comes first."""
    if path.is_file():
        return path if _is_keras_file(path) else None
    if is_saved_model(path) or not path.is_dir():
        return None
    return path if _is_unpacked_keras(path) else KERAS.find(path)


def files_beside(file: Path) -> dict[str, Path]:
    found = map(file.with_name, _READ_BESIDE)
    return {path.name: path for path in found if path.is_file()}


def is_hdf5(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC


def _is_keras_file(file: Path) -> bool:
    return bool(KERAS.among([file.name])) or is_hdf5(file)


def _is_unpacked_keras(folder: Path) -> bool:
    return all((folder / name).is_file() for name in KERAS_PARTS)
