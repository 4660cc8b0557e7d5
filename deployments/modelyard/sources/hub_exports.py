"""Which files of a Hugging Face repository go with a model that is one file, such as an export."""

import mmap
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

SETTINGS_SUFFIXES = (".json", ".txt", ".model")
# sentence-transformers keeps its modules in folders such as 1_Pooling and 2_Dense.
MODULE_FOLDER = re.compile(r"\d+_\w+")
_CHAIN_FILES = ("modules.json", "config_sentence_transformers.json", "sentence_*_config.json")
# The protobuf of an ONNX tensor's `location` entry, up to the length of its value.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
_EXPORT_MARK = re.compile(r"[-_.]onnx$")


def settings_beside(model: str, names: Collection[str]) -> dict[str, str]:
    """By the name that each gets beside the model. Its own folder's come before the top one's."""
    paths = [path for path in map(PurePosixPath, names) if path.suffix in SETTINGS_SUFFIXES]
    folders = (PurePosixPath(), PurePosixPath(model).parent)
    return {path.name: str(path) for at in folders for path in paths if path.parent == at}


def is_in_chain(name: str) -> bool:
    """Whether a file says how sentence-transformers makes one vector of an encoder's output."""
    path = PurePosixPath(name)
    if len(path.parts) == 1:
        return any(map(path.match, _CHAIN_FILES))
    is_module = MODULE_FOLDER.fullmatch(str(path.parent))
    return bool(is_module) and not path.parts[0].startswith("0_")  # That is the encoder itself.


def external_data(graph: Path) -> Iterator[str]:
    """The files that a graph names for its weights. The runtime checks them when it parses it."""
    if not graph.stat().st_size:
        return
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        spans = [(found.end(), ord(found[1])) for found in _LOCATION.finditer(content)]
        names = {content[start : start + size].decode(errors="replace") for start, size in spans}
    yield from sorted(names)


def exported_from(repository: str, base_model: object) -> str | None:
    """The card's `base_model`, if this is that model under its own name and not a fine-tune."""
    bases = base_model if isinstance(base_model, list) else [base_model]
    if len(bases) != 1 or not isinstance(base := bases[0], str) or base == repository:
        return None
    own, original = (name.rpartition("/")[2].lower() for name in (repository, base))
    return base if _EXPORT_MARK.sub("", own) == original else None
