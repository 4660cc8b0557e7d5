"""Token ids to sentence vectors or a head's logits, on the backend that suits the device."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from modelyard.backends.contract import Batch, EncoderBackend
from modelyard.backends.sample_texts import HELD_OUT
from modelyard.backends.xla.device import Placement
from modelyard.backends.xla.encoder import XlaEncoder
from modelyard.backends.xla.operations import Style, put_layers
from modelyard.checkpoints.bert.config import EncoderConfig, pair_position_ids
from modelyard.checkpoints.bert.heads import TaskHead
from modelyard.checkpoints.bert.modules import Modules
from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.core.contracts import LoadOptions
from modelyard.core.tensors import Tensor, Tensors
from modelyard.models import bert, heads

logger = logging.getLogger(__name__)

_MIN_COSINE = 0.999
_FIRST_TOKEN = ("cls",)


@dataclass(frozen=True)
class SentenceEncoder:
    config: EncoderConfig
    modules: Modules
    backend: EncoderBackend

    def embed(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """(texts, width) and (texts,) -> (texts, dimensions). The inputs are checked already."""
        pooling = self.modules.pooling
        pooled = np.zeros((0, len(pooling) * self.config.hidden), np.float32)
        if len(ids):
            pooled = self.backend.embed(self._batch(ids, lengths, lengths), pooling)
        return self.modules.finish(pooled)

    def logits(self, head: TaskHead, inputs: Tensors) -> Tensor:
        """A row for each text, or if the head is for tokens, for each token of every text."""
        ids, lengths = inputs["input_ids"], inputs["lengths"]
        if not len(ids):
            return np.zeros((0, len(head.labels)), np.float32)
        batch = self._batch(ids, lengths, inputs.get("first_lengths", lengths))
        if head.per_token:
            return heads.logits(head.layers, np.concatenate(self.backend.states(batch)))
        return heads.logits(head.layers, self.backend.embed(batch, _FIRST_TOKEN))

    def _batch(self, ids: Tensor, lengths: Tensor, first_lengths: Tensor) -> Batch:
        texts = [row[:length] for row, length in zip(ids, lengths, strict=True)]
        positions = map(partial(pair_position_ids, self.config), texts, first_lengths)
        return Batch.of_texts(texts, list(positions))


def choose_backend(
    weights: bert.Weights,
    on: Callable[[EncoderBackend], SentenceEncoder],
    tokenizer: TextTokenizer,
    placement: Placement,
    options: LoadOptions,
    head: TaskHead | None = None,
) -> SentenceEncoder:
    """The fastest that gives sample texts nearly the vectors of float32."""

    def embed(backend: EncoderBackend, texts: Sequence[str] = HELD_OUT) -> Tensor:
        inputs, _ = tokenizer.encode(texts, True)
        return on(backend).embed(inputs["input_ids"], inputs["lengths"])

    def in_xla(placement: Placement) -> XlaEncoder:
        style, placed = (
            Style(placement.dtype, not placement.whole_steps),
            put_layers(weights, placement),
        )
        return XlaEncoder(bert.forward, placed, placement, tokenizer.max_tokens, style)

    if placement.tries_int8:
        from modelyard.backends.int8.calibration import VECTORS, quantize
        from modelyard.backends.int8.encoder import Int8Encoder

        layer = weights.blocks[0].attention
        int8 = Int8Encoder(bert.forward, weights, layer, tokenizer.max_tokens, options.threads)
        if quantize(int8.matrices, lambda texts: embed(int8, texts), VECTORS, options.precision):
            return on(int8)
    backend = in_xla(placement)
    if options.precision == "auto" and placement.dtype != np.float32:
        exact = in_xla(replace(placement, dtype=np.float32))
        ours, theirs = embed(backend), embed(exact)
        norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        if not (cosine := (np.vecdot(ours, theirs) / norms).min()) >= _MIN_COSINE:
            logger.info("Using float32: in bfloat16 this model keeps a cosine of only %.4f", cosine)
            backend = exact
    encoder = on(backend)
    backend.compile([], encoder.modules.pooling)
    if head:
        backend.compile([], () if head.per_token else _FIRST_TOKEN)
    return encoder
