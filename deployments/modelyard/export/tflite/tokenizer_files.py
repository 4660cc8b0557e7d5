"""The tokenizer beside an export, which every `.tflite` in that folder shares."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from modelyard.export.errors import ExportFailed
from modelyard.runtimes.tflite.gpt2_layout import TOKENIZER_FILES
from modelyard.runtimes.tflite.model_file import find_files


def stage_tokenizer(source: Path, config: Any, target: Path, scratch: Path) -> list[Path]:
    """The files to put beside `target`: none if the same tokenizer is there already."""
    folder, tokenizer = target.parent, _read(source, config)
    if any((folder / name).exists() for name in TOKENIZER_FILES):
        if _is_same(tokenizer, folder, config):
            return []
        if find_files(folder) != [target]:
            raise ExportFailed(
                f"{folder} holds another model's tokenizer, which the export would replace. "
                "Write it to a folder of its own."
            )
    tokenizer.save_pretrained(scratch)
    return [scratch / name for name in TOKENIZER_FILES if (scratch / name).exists()]


def publish_tokenizer(staged: list[Path], folder: Path) -> None:
    if staged:
        for name in TOKENIZER_FILES:
            (folder / name).unlink(missing_ok=True)
    for file in staged:
        file.replace(folder / file.name)


def _read(folder: Path, config: Any) -> Any:
    return AutoTokenizer.from_pretrained(
        folder, config=config, local_files_only=True, trust_remote_code=False
    )


def _is_same(tokenizer: Any, folder: Path, config: Any) -> bool:
    try:
        other = _read(folder, config)
    except Exception:  # the Rust library raises plain Exception
        return False
    ours, theirs = ((t.backend_tokenizer.to_str(), t.bos_token_id) for t in (tokenizer, other))
    return ours == theirs
