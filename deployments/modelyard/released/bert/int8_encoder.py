"""Today's int8 encoder, made from the released one's weights."""

from collections.abc import Sequence

import numpy as np

from modelyard.backends.contract import Batch
from modelyard.backends.int8 import encoder
from modelyard.backends.int8.calibration import VECTORS, quantize
from modelyard.checkpoints.bert.config import position_ids
from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.core.contracts import Precision
from modelyard.core.tensors import Tensor
from modelyard.models import bert
from modelyard.models.operations import Attention, Embedding, Linear, Norm
from modelyard.models.positions import relative_bias
from modelyard.released.bert import model
from modelyard.released.bert.encoder import Encoder


class Int8Encoder:
    def __init__(self, exact: Encoder, threads: int | None = None) -> None:
        self.config, self._modules = exact.config, exact.modules
        weights = _converted(exact)
        self._backend = encoder.Int8Encoder(
            bert.forward, weights, weights.blocks[0].attention, self.config.positions, threads
        )
        self.matrices = self._backend.matrices

    def embed(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """(texts, width) and (texts,) -> (texts, dimensions). The inputs are checked already."""
        pooling = self._modules.pooling
        pooled = np.zeros((0, len(pooling) * self.config.hidden), np.float32)
        if texts := [row[:length] for row, length in zip(ids, lengths, strict=True)]:
            positions = [position_ids(self.config, text) for text in texts]
            pooled = self._backend.embed(Batch.of_texts(texts, positions), pooling)
        return self._modules.finish(pooled)


def quantized(
    exact: Encoder, tokenizer: TextTokenizer, precision: Precision, threads: int | None = None
) -> Int8Encoder | None:
    """None if this checkpoint is better left in float32."""
    int8 = Int8Encoder(exact, threads)

    def embed(texts: Sequence[str]) -> Tensor:
        inputs, _ = tokenizer.encode(texts, True)
        return int8.embed(inputs["input_ids"], inputs["lengths"])

    return int8 if quantize(int8.matrices, embed, VECTORS, precision) else None


def _converted(exact: Encoder) -> bert.Weights:
    config, tables, bias = exact.config, exact.weights.embeddings, None
    if tables.relative_bias is not None:
        bias = relative_bias(np.asarray(tables.relative_bias), model.RELATIVE_REACH, causal=False)
    channels = config.hidden // config.heads
    blocks = [
        bert.Block(
            _linear(layer.query, layer.key, layer.value),
            Attention(config.heads, config.heads, channels, channels**-0.5, bias),
            _linear(layer.attention_out),
            Norm(config.epsilon, *layer.attention_norm),
            _linear(layer.up, activation=config.activation),
            _linear(layer.down),
            Norm(config.epsilon, *layer.output_norm),
        )
        for layer in exact.weights.layers
    ]
    words, positions = Embedding(np.asarray(tables.words)), Embedding(np.asarray(tables.positions))
    return bert.Weights(words, positions, Norm(config.epsilon, *tables.norm), blocks)


def _linear(*parts: model.Affine, activation: str = "") -> Linear:
    weight = np.concatenate([np.asarray(part.weight).T for part in parts])
    return Linear(weight, np.concatenate([part.bias for part in parts]), activation)
