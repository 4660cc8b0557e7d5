"""The sizes of an encoder, from its config.json."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from modelyard.checkpoints.bert.settings import read_json
from modelyard.core.errors import LoadError, excerpt
from modelyard.core.tensors import Tensor

# model_type -> the family whose tensor names and positions it has
_FAMILIES = {
    "bert": "bert",
    "distilbert": "distilbert",
    "mpnet": "mpnet",
    "roberta": "roberta",
    "xlm-roberta": "roberta",
}
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
}
_ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")


@dataclass(frozen=True)
class EncoderConfig:
    family: str
    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    positions: int
    token_types: int
    activation: str
    epsilon: float
    padding_id: int | None
    """RoBERTa and MPNet count positions from just after this id. None counts from 0."""

    @property
    def max_tokens(self) -> int:
        return self.positions - (0 if self.padding_id is None else self.padding_id + 1)

    @classmethod
    def read(cls, folder: Path) -> Self:
        saved = read_json(folder / "config.json")
        # BERT's first checkpoints are older than the key.
        _require("model_type", model_type := saved.get("model_type", "bert"), tuple(_FAMILIES))
        family = _FAMILIES[model_type]
        if family == "distilbert":
            saved = {_DISTILBERT_KEYS.get(key, key): value for key, value in saved.items()}
        positions = saved.get("position_embedding_type", "absolute")
        _require("position_embedding_type", positions, ("absolute",))
        _require("hidden_act", activation := saved.get("hidden_act", "gelu"), _ACTIVATIONS)
        _require("is_decoder", saved.get("is_decoder", False), (False,))
        return cls(
            family=family,
            vocabulary=_size(saved, "vocab_size"),
            hidden=_size(saved, "hidden_size"),
            intermediate=_size(saved, "intermediate_size"),
            layers=_size(saved, "num_hidden_layers"),
            heads=_size(saved, "num_attention_heads"),
            positions=_size(saved, "max_position_embeddings"),
            token_types=saved.get("type_vocab_size", 2) if family in ("bert", "roberta") else 0,
            activation=activation,
            epsilon=saved.get("layer_norm_eps", 1e-12),
            padding_id={"roberta": saved.get("pad_token_id", 1), "mpnet": 1}.get(family),
        )


def position_ids(config: EncoderConfig, tokens: Tensor) -> Tensor:
    if config.padding_id is None:
        return np.arange(len(tokens))
    is_counted = tokens != config.padding_id
    positions: Tensor = np.cumsum(is_counted) * is_counted + config.padding_id
    return positions


def pair_position_ids(config: EncoderConfig, tokens: Tensor, first_length: int) -> Tensor:
    """Tokens after `first_length` have type 1, whose positions follow all of type 0's."""
    positions = position_ids(config, tokens)
    if config.token_types > 1:
        positions[first_length:] += config.positions
    return positions


def _require(key: str, value: object, supported: tuple[object, ...]) -> None:
    if value not in supported:
        raise LoadError(
            f"config.json has {key} {excerpt(value)}, "
            f"and `type: bert` runs only {', '.join(map(str, supported))}",
            "Check the model's `type`, or choose another model.",
        )


def _size(saved: dict[str, Any], key: str) -> int:
    value = saved.get(key)
    if type(value) is not int or value < 1:
        raise LoadError(
            f"config.json has {key} {excerpt(value)}, where a positive integer is expected",
            "Correct the file, or download the model again.",
        )
    return value
