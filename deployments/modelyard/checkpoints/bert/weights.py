"""From a checkpoint's tensor names to the encoder's weights."""

from pathlib import Path

import numpy as np

from modelyard.checkpoints.bert.config import EncoderConfig
from modelyard.checkpoints.safetensors_files import Checkpoint, read_checkpoint
from modelyard.core.tensors import Tensor
from modelyard.models import bert
from modelyard.models.operations import Attention, Embedding, Linear, Norm
from modelyard.models.positions import relative_bias

_MPNET_BUCKETS, _MPNET_REACH = 32, 128
_BERT_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "output_norm": "output.LayerNorm",
}
LAYER_NAMES = {
    "bert": _BERT_NAMES,
    "roberta": _BERT_NAMES,
    "mpnet": {
        **_BERT_NAMES,
        "query": "attention.attn.q",
        "key": "attention.attn.k",
        "value": "attention.attn.v",
        "attention_out": "attention.attn.o",
        "attention_norm": "attention.LayerNorm",
    },
    "distilbert": {
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "attention_out": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
}


def open_checkpoint(folder: Path, config: EncoderConfig) -> Checkpoint:
    return read_checkpoint(folder, strip_prefix=f"{config.family}.")


def read_model(checkpoint: Checkpoint, config: EncoderConfig) -> bert.Weights:
    """The caller can ask the checkpoint afterwards what was not read."""
    width, channels = config.hidden, config.hidden // config.heads

    def read(name: str, *shape: int) -> Tensor:
        return checkpoint.require(name, shape).astype(np.float32, copy=False)

    def norm(name: str) -> Norm:
        # Checkpoints that were converted from TensorFlow keep its names.
        parts = ("gamma", "beta") if f"{name}.gamma" in checkpoint else ("weight", "bias")
        return Norm(config.epsilon, *(read(f"{name}.{part}", width) for part in parts))

    def linear(names: list[str], inputs: int, outputs: int, activation: str = "") -> Linear:
        weight = np.concatenate([read(f"{name}.weight", outputs, inputs) for name in names])
        bias = np.concatenate([read(f"{name}.bias", outputs) for name in names])
        return Linear(weight, bias, activation)

    bias = None
    if config.family == "mpnet":
        table = read("encoder.relative_attention_bias.weight", _MPNET_BUCKETS, config.heads)
        bias = relative_bias(table, _MPNET_REACH, causal=False)
    attention = Attention(config.heads, config.heads, channels, channels**-0.5, bias)

    def block(index: int) -> bert.Block:
        stack = "transformer" if config.family == "distilbert" else "encoder"
        of = {key: f"{stack}.layer.{index}.{n}" for key, n in LAYER_NAMES[config.family].items()}
        return bert.Block(
            linear([of["query"], of["key"], of["value"]], width, width),
            attention,
            linear([of["attention_out"]], width, width),
            norm(of["attention_norm"]),
            linear([of["up"]], width, config.intermediate, config.activation),
            linear([of["down"]], config.intermediate, width),
            norm(of["output_norm"]),
        )

    positions = read("embeddings.position_embeddings.weight", config.positions, width)
    if config.token_types:
        types = read("embeddings.token_type_embeddings.weight", config.token_types, width)
        positions = np.concatenate([positions + added for added in types[:2]])
    return bert.Weights(
        Embedding(read("embeddings.word_embeddings.weight", config.vocabulary, width)),
        Embedding(positions),
        norm("embeddings.LayerNorm"),
        [block(index) for index in range(config.layers)],
    )
