"""Token ids to sentence vectors or a head's logits, on the backend that suits the device."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from modelyard.backends.contract import Batch, EncoderBackend
from modelyard.backends.sample_texts import HELD_OUT
from modelyard.backends.xla.device import Placement
from modelyard.backends.xla.encoder import FIRST_TOKEN, XlaEncoder
from modelyard.backends.xla.operations import Style, put_layers
from modelyard.checkpoints.bert.config import EncoderConfig, pair_position_ids
from modelyard.checkpoints.bert.heads import TaskHead
from modelyard.checkpoints.bert.modules import Modules
from modelyard.checkpoints.bert.pairs import PairTokenizer
from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.core.contracts import LoadOptions
from modelyard.core.tensors import Tensor, Tensors
from modelyard.models import bert, heads
from modelyard.runtimes.transformer.encoder_quality import (
    MOST_LOGIT_ERROR,
    Sample,
    least_cosine,
    logit_error,
)

logger = logging.getLogger(__name__)

_MIN_COSINE = 0.999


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
        return heads.logits(head.layers, self.backend.first_states(batch))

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
    """The fastest that gives sample texts nearly the vectors and the logits of float32."""

    def sample(backend: EncoderBackend, texts: Sequence[str] = HELD_OUT) -> Sample:
        encoder, (inputs, _) = on(backend), tokenizer.encode(texts, True)
        vectors = encoder.embed(inputs["input_ids"], inputs["lengths"])
        # A head takes no part in calibrating, so it does not change the model's vectors.
        if head is None or texts is not HELD_OUT:
            return Sample(vectors, None)
        if head.pair_activation:
            inputs = _sample_pairs(tokenizer, texts)
        return Sample(vectors, encoder.logits(head, inputs))

    def in_xla(placement: Placement) -> XlaEncoder:
        style = Style(placement.dtype, not placement.whole_steps)
        placed = put_layers(weights, placement)
        return XlaEncoder(bert.forward, placed, placement, tokenizer.max_tokens, style)

    if placement.tries_int8:
        from modelyard.backends.int8.calibration import VECTORS, Quality, quantize
        from modelyard.backends.int8.encoder import Int8Encoder

        def harm(exact: Sample, rounded: Sample) -> float:
            """A model with a head also embeds, so vectors that fail are too much harm."""
            loss = VECTORS.harm(exact.vectors, rounded.vectors)
            if head is None:
                return loss
            return logit_error(exact, rounded) if loss <= VECTORS.limit else np.inf

        quality = VECTORS._replace(harm=harm)
        if head:
            # Close scores decide a ranking, and 8-bit activations reorder too many of them.
            quality = Quality("error in the logits", harm, MOST_LOGIT_ERROR, tries_narrow=False)
        layer = weights.blocks[0].attention
        int8 = Int8Encoder(
            bert.forward, weights, layer, tokenizer.max_tokens, options.threads, bert.forward_some
        )
        if quantize(int8.matrices, partial(sample, int8), quality, options.precision):
            return on(int8)
    backend = in_xla(placement)
    if options.precision == "auto" and placement.dtype != np.float32:
        exact = in_xla(replace(placement, dtype=np.float32))
        samples = sample(exact), sample(backend)
        cosine, error = least_cosine(*samples), logit_error(*samples)
        if not (cosine >= _MIN_COSINE and error <= MOST_LOGIT_ERROR):
            logger.info(
                "Using float32: bfloat16's cosine is %.4f, and its error in the logits %.1f%%",
                cosine,
                100 * error,
            )
            backend = exact
    encoder = on(backend)
    backend.compile([], encoder.modules.pooling)
    if head:
        backend.compile([], () if head.per_token else FIRST_TOKEN)
    return encoder


def _sample_pairs(tokenizer: TextTokenizer, texts: Sequence[str]) -> Tensors:
    """A text's first words as the query, with that text and another: scores high and low."""
    pairs = PairTokenizer(tokenizer)
    parts = [
        pairs.encode(" ".join(text.split()[:6]), None, [text, texts[place - 1]], True)[0]
        for place, text in enumerate(texts)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
