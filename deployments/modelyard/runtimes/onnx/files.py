"""Finds an ONNX model's files, without importing ONNX Runtime."""

from pathlib import Path

from modelyard.core.errors import LoadError
from modelyard.sources.hub_exports import MODULE_FOLDER, SETTINGS_SUFFIXES
from modelyard.sources.model_files import ONNX

_TOKENIZERS = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model")
_SETTINGS = (
    *("config*", "modules*", "sentence*", "tokenizer*", "vocab*", "merges*", "*tokens*"),
    *("preprocessor_config*", "signature*", "labels*", "synset*"),
)


def is_onnx(path: Path) -> bool:
    return bool(ONNX.names_in(path) if path.is_dir() else ONNX.among([path.name]))


def find_graph(path: Path) -> Path:
    if (file := ONNX.find(path)) is None:
        raise LoadError(
            f"There is no .onnx file in {path}, or in a folder `onnx` inside it",
            "Give the file, or its folder, as the source.",
        )
    return file


def text_folder(graph: Path) -> Path | None:
    """Where its tokenizer is. Exporters put the graph beside it, or below it in `onnx/`."""
    folders = [graph.parent, *([graph.parent.parent] if graph.parent.name == "onnx" else [])]
    found = [at for at in folders if any((at / name).is_file() for name in _TOKENIZERS)]
    return min(found, key=lambda at: not (at / "modules.json").is_file(), default=None)


def files_beside(graph: Path) -> dict[str, Path]:
    """All else that decides the answers of a model whose source is one file."""
    from modelyard.runtimes.onnx.graph import read_graph

    found = list(read_graph(graph).external_data.values())
    for path in sorted((text_folder(graph) or graph.parent).iterdir()):
        is_setting = path.suffix in SETTINGS_SUFFIXES and any(map(path.match, _SETTINGS))
        if is_setting or (path.is_dir() and MODULE_FOLDER.fullmatch(path.name)):
            found.append(path)
    return {f"file {path.name}": path for path in found}
