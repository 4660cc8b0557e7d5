"""What `modelyard inspect` says of a language model. Each function imports its own reader."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from modelyard.core.errors import excerpt


def gpt2(path: Path, warn: Callable[[str], None]) -> dict[str, object]:
    from modelyard.checkpoints.gpt2 import read_config

    return _decoder(read_config(path), path, warn)


def llama(path: Path, warn: Callable[[str], None]) -> dict[str, object]:
    from modelyard.checkpoints.llama import read_config

    return _decoder(read_config(path), path, warn)


def _decoder(config: Any, path: Path, warn: Callable[[str], None]) -> dict[str, object]:
    """By the names that transformers gives every decoder's config."""
    _point_out_defaults(path, warn)
    return {
        "context": config.max_position_embeddings,
        "vocabulary": config.vocab_size,
        "layers": config.num_hidden_layers,
        "heads": config.num_attention_heads,
        "width": config.hidden_size,
    }


def t5(path: Path, warn: Callable[[str], None]) -> dict[str, object]:
    from modelyard.checkpoints.t5.weights import open_checkpoint

    config, _ = open_checkpoint(path)
    _point_out_defaults(path, warn)
    if not any((path / name).is_file() for name in ("spiece.model", "tokenizer.json")):
        warn(
            "The checkpoint holds no vocabulary. Add `vocabulary`, its SentencePiece model, "
            "to the config entry."
        )
    return {
        "context": config.n_positions,
        "vocabulary": config.vocab_size,
        "encoder layers": config.num_layers,
        "decoder layers": config.decoder_layers,
        "heads": config.num_heads,
        "width": config.d_model,
    }


def _point_out_defaults(path: Path, warn: Callable[[str], None]) -> None:
    from modelyard.checkpoints.generation_config import own_defaults

    if own := own_defaults(path):
        settings = ", ".join(f"{key} {excerpt(value)}" for key, value in own.items())
        warn(
            f"The checkpoint has defaults of its own: {settings}. "
            "Add `defaults: checkpoint` to the config entry to apply them."
        )


def is_t5x(path: Path) -> bool:
    if path.is_file():
        return "checkpoint" in path.name
    return any(path.glob("checkpoint")) or any(path.glob("checkpoint_*"))
