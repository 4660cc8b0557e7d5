"""What a checkpoint holds that is not served, and what that means for its vectors."""

from pathlib import Path

from modelyard.checkpoints.bert.modules import Modules
from modelyard.checkpoints.bert.settings import read_json
from modelyard.checkpoints.safetensors_files import Checkpoint
from modelyard.checkpoints.unused import (
    Warn,
    listed,
    report_adapter,
    report_weights,
    without,
)

# Two constant buffers, and a layer that only a head reads.
_UNNEEDED = ("embeddings.position_ids", "embeddings.token_type_ids", "pooler.dense.*")
_ENCODER = ("embeddings.*", "encoder.*", "transformer.*")
# A head that judges each token says nothing of how alike two texts are.
_TOKEN_HEADS = ("cls.*", "lm_head.*", "vocab_*", "qa_outputs.*")


def review_unused(checkpoint: Checkpoint, modules: Modules, warn: Warn) -> str | None:
    """Warn of all that was not read. Returns why there are no similarities, if that is why."""
    unused = without(checkpoint.unread(), _UNNEEDED)
    outside = without(unused, _ENCODER)
    # A lone scalar, such as a training loss's temperature, is no head.
    head = outside if any(name.endswith((".weight", ".bias")) for name in outside) else []
    report_weights([name for name in unused if name not in head], warn)
    report_adapter(modules.transformer, warn)

    is_refused = modules.scores_pairs or (
        # With modules.json, its authors meant it to be pooled.
        not modules.is_declared and _judges_texts(head, modules.transformer)
    )
    if head or is_refused:
        weights = f" ({listed(head)})" if head else ""
        warn(
            f"The checkpoint's task head{weights} is not served. Embeddings do not answer that "
            f"task{', and similarities are refused' if is_refused else ''}."
        )
    if not is_refused:
        return None
    return (
        "Its checkpoint scores texts with a task head, as a cross-encoder or a classifier does, "
        "and that head is not served. Cosines of its vectors would rank differently. "
        "Use a sentence encoder, such as sentence-transformers/all-MiniLM-L6-v2."
    )


def _judges_texts(head: list[str], folder: Path) -> bool:
    """A tagger's head has the names of a classifier's, so config.json tells them apart."""
    architectures = read_json(folder / "config.json").get("architectures") or ()
    is_tagger = any(name.endswith("ForTokenClassification") for name in architectures)
    return not is_tagger and any(name.endswith(".weight") for name in without(head, _TOKEN_HEADS))
