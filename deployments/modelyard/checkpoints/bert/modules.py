"""The modules that sentence-transformers chains after the transformer: tokens to one vector.

They are a tiny part of the work, so they run in NumPy and add no compiled shapes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from modelyard.checkpoints.bert.settings import read_json
from modelyard.checkpoints.safetensors_files import read_checkpoint
from modelyard.checkpoints.unused import Warn, log_warning, report_weights
from modelyard.core.errors import LoadError, excerpt
from modelyard.core.tensors import Tensor
from modelyard.models.heads import ACTIVATIONS
from modelyard.models.pooling import POOLINGS, pool

Step = Callable[[Tensor], Tensor]

# Older folders have a flag for each mode, and join the modes in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_UNSUPPORTED = "Export the model as a SavedModel, and serve it with `type: tensorflow`."


@dataclass(frozen=True)
class Modules:
    transformer: Path
    """The folder of the weights and the tokenizer."""
    pooling: tuple[str, ...] = ("mean",)
    steps: tuple[Step, ...] = ()
    prompt: str = ""
    """Goes before every text."""
    is_declared: bool = False
    """Whether modules.json asks for this pooling."""
    scores_pairs: bool = False
    """Whether the chain is a cross-encoder's, which reads two texts as one."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """Those that a request may name, in place of `prompt`."""
    pair_activation: str | None = None
    """A cross-encoder's, as a PyTorch class."""

    def pool(self, tokens: Tensor) -> Tensor:
        return pool(tokens, self.pooling)

    def finish(self, vectors: Tensor) -> Tensor:
        for step in self.steps:
            vectors = step(vectors)
        return vectors


def read_modules(folder: Path, warn: Warn = log_warning) -> Modules:
    if not (folder / "modules.json").is_file():
        return Modules(folder)
    listed = read_json(folder / "modules.json", list)
    kinds = [entry["type"].rpartition(".")[2] for entry in listed]
    folders = [folder / entry["path"] for entry in listed]
    settings = read_json(folder / "config_sentence_transformers.json", required=False)
    prompts = {name: text or "" for name, text in (settings.get("prompts") or {}).items()}
    prompt_name = settings.get("default_prompt_name")
    prompt = prompts[prompt_name] if prompt_name else ""
    scores_pairs = settings.get("model_type") == "CrossEncoder"
    _check_chain(kinds, [entry["type"] for entry in listed], scores_pairs)
    if len(kinds) == 1:
        activation = settings.get("activation_fn")
        return Modules(folders[0], prompt=prompt, scores_pairs=True, pair_activation=activation)

    steps = [
        _read_dense(path, warn) if kind == "Dense" else _normalize
        for kind, path in zip(kinds[2:], folders[2:], strict=True)
    ]
    if size := settings.get("truncate_dim"):
        steps.append(lambda vectors: vectors[:, :size])
    _report_measure(settings, kinds[-1] == "Normalize", warn)
    config = read_json(folders[1] / "config.json")
    pooling = _read_pooling(config, prompt)
    if any(prompts.values()) and not config.get("include_prompt", True):
        warn(f"The model's prompts cannot be used: its pooling leaves them out. {_UNSUPPORTED}")
        prompts = {name: text for name, text in prompts.items() if not text}
    return Modules(folders[0], pooling, tuple(steps), prompt, True, scores_pairs, prompts)


def _report_measure(settings: dict[str, Any], is_normalized: bool, warn: Warn) -> None:
    measure = settings.get("similarity_fn_name") or "cosine"
    # Between vectors of one length, every measure ranks as the cosine does.
    if measure != "cosine" and not is_normalized:
        warn(
            f"The model's similarity_fn_name is {excerpt(measure)}, and similarities are cosines. "
            "Compute that measure from its embeddings."
        )


def _check_chain(kinds: Sequence[str], types: Sequence[str], scores_pairs: bool) -> None:
    is_stock = all(name.startswith("sentence_transformers.") for name in types)
    is_known = kinds[:2] == ["Transformer", "Pooling"] and set(kinds[2:]) <= {"Dense", "Normalize"}
    has_own_head = scores_pairs and kinds == ["Transformer"]
    if not (is_stock and (is_known or has_own_head)):
        raise LoadError(
            f"modules.json lists {excerpt(list(kinds if is_stock else types), 300)}; `type: bert` "
            "runs sentence-transformers' Transformer and Pooling, then any Dense and Normalize",
            _UNSUPPORTED,
        )


def _read_pooling(config: dict[str, Any], prompt: str) -> tuple[str, ...]:
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
    named = config.get("pooling_mode") or flagged or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    if unknown := [mode for mode in modes if mode not in POOLINGS]:
        raise LoadError(f"The pooling mode {excerpt(unknown[0])} is not supported", _UNSUPPORTED)
    if prompt and not config.get("include_prompt", True):
        raise LoadError("Pooling that leaves out the prompt is not supported", _UNSUPPORTED)
    return modes


def _read_dense(folder: Path, warn: Warn) -> Step:
    config = read_json(folder / "config.json")
    name = config.get("activation_function", "Tanh").rpartition(".")[2]
    if name not in ("Identity", "Tanh", "ReLU"):
        raise LoadError(f"The Dense activation {excerpt(name)} is not supported", _UNSUPPORTED)
    if config.get("use_residual"):
        raise LoadError("A Dense module with use_residual is not supported", _UNSUPPORTED)
    checkpoint = read_checkpoint(folder)
    shape = (config["out_features"], config["in_features"])
    weight = checkpoint.require("linear.weight", shape).astype(np.float32)
    bias = np.zeros(shape[0], np.float32)
    if config.get("bias", True):
        bias = checkpoint.require("linear.bias", shape[:1]).astype(np.float32)
    report_weights([f"{folder.name}/{unread}" for unread in checkpoint.unread()], warn)
    return lambda vectors: ACTIVATIONS[name.lower()](vectors @ weight.T + bias)


def _normalize(vectors: Tensor) -> Tensor:
    norms: Tensor = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.maximum(norms, 1e-12)
