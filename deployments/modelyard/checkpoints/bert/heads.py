"""A checkpoint's task head: its layers, its labels, and how its logits become scores."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modelyard.checkpoints.bert.config import EncoderConfig
from modelyard.checkpoints.bert.modules import Modules
from modelyard.checkpoints.bert.settings import read_json
from modelyard.checkpoints.safetensors_files import Checkpoint
from modelyard.checkpoints.unused import Warn
from modelyard.core.errors import excerpt
from modelyard.models.operations import Linear

# Only transformers' own classes: another may use the same tensors in another way.
_ARCHITECTURE = re.compile(
    r"(?:Bert|DistilBert|MPNet|Roberta|XLMRoberta)For(Sequence|Token)Classification"
)
# Each layer's name and activation.
_TOKEN_LAYERS = {"classifier": ""}
_ROBERTA_LAYERS = {"classifier.dense": "tanh", "classifier.out_proj": ""}
_SEQUENCE_LAYERS = {
    "bert": {"pooler.dense": "tanh", "classifier": ""},
    "distilbert": {"pre_classifier": "relu", "classifier": ""},
    "mpnet": _ROBERTA_LAYERS,
    "roberta": _ROBERTA_LAYERS,
}
_PAIR_ACTIVATION = re.compile(r"torch\.nn\.(?:.*\.)?(Identity|ReLU|Sigmoid|Tanh)")


@dataclass(frozen=True)
class TaskHead:
    layers: tuple[Linear, ...]
    labels: tuple[str, ...]
    per_token: bool
    activation: str
    """As transformers' pipelines choose it."""
    pair_activation: str | None
    """As sentence-transformers' `CrossEncoder` does. None if the head does not score pairs."""


def read_head(
    checkpoint: Checkpoint, config: EncoderConfig, modules: Modules, warn: Warn
) -> TaskHead | None:
    """None unless it can be served. Its tensors are then left unread, and so get reported."""
    saved = read_json(modules.transformer / "config.json")
    found = _ARCHITECTURE.fullmatch(str((saved.get("architectures") or [""])[0]))
    # A cross-encoder that pools is scored by its own modules.
    if not found or (modules.scores_pairs and modules.is_declared):
        return None
    per_token = found[1] == "Token"
    activations = _TOKEN_LAYERS if per_token else _SEQUENCE_LAYERS[config.family]
    *inner, last = activations
    count = checkpoint[f"{last}.bias"].size if f"{last}.bias" in checkpoint else 0
    shapes: dict[str, tuple[int, ...]] = {}
    for name, outputs in {**dict.fromkeys(inner, config.hidden), last: count}.items():
        shapes |= {f"{name}.weight": (outputs, config.hidden), f"{name}.bias": (outputs,)}
    for name, shape in shapes.items():
        if name not in checkpoint or checkpoint[name].shape != shape:
            warn(f"The checkpoint is a {found[0]}, but its {name} is missing or has another shape.")
            return None
    if (head := describe_head(saved, count, per_token, modules, warn)) is None:
        return None
    read = {name: checkpoint.require(name, s).astype(np.float32) for name, s in shapes.items()}
    layers = (Linear(read[f"{n}.weight"], read[f"{n}.bias"], a) for n, a in activations.items())
    return replace(head, layers=tuple(layers))


def describe_head(
    saved: dict[str, Any], count: int, per_token: bool, modules: Modules, warn: Warn
) -> TaskHead | None:
    """What config.json says of a head with `count` outputs. It has no layers."""
    named = saved.get("id2label") or {str(n): f"LABEL_{n}" for n in range(count)}
    if set(named) != set(map(str, range(count))):
        warn(f"The head has {count} outputs, and id2label in config.json does not name just those.")
        return None
    return TaskHead(
        (),
        tuple(str(named[str(number)]) for number in range(count)),
        per_token,
        "softmax" if per_token else _activation(saved.get("problem_type"), count),
        _pair_activation(saved, modules, warn) if count == 1 and not per_token else None,
    )


def _activation(problem_type: object, labels: int) -> str:
    if problem_type == "regression":
        return "identity"
    return "sigmoid" if problem_type == "multi_label_classification" or labels == 1 else "softmax"


def _pair_activation(saved: dict[str, Any], modules: Modules, warn: Warn) -> str | None:
    """sentence-transformers has kept it in three places, and the newest counts."""
    name = (
        modules.pair_activation
        or (saved.get("sentence_transformers") or {}).get("activation_fn")
        or saved.get("sbert_ce_default_activation_function")
        or "torch.nn.Sigmoid"
    )
    if known := _PAIR_ACTIVATION.fullmatch(str(name)):
        return known[1].lower()
    warn(f"The cross-encoder's activation {excerpt(name)} is not supported, so it does not rerank.")
    return None
