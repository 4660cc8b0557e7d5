"""Puts a language model on the backend that suits its device, and on the engine."""

import itertools
from collections import abc
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from modelyard.backends.contract import Batch
from modelyard.backends.xla.by_layer import ByLayerDecoder
from modelyard.backends.xla.device import Placement
from modelyard.backends.xla.whole_step import WholeStepDecoder
from modelyard.core.contracts import LoadOptions
from modelyard.core.generation import GenerationRequest
from modelyard.core.tensors import Tensor
from modelyard.generation.contract import Sequence, Tokenizer
from modelyard.generation.pages import pages_for
from modelyard.generation.runtime import EngineRuntime
from modelyard.models.operations import Decoder
from modelyard.runtimes.transformer.paged_model import PagedDecoder

if TYPE_CHECKING:
    from modelyard.backends.int8.decoder import Int8Decoder

_CALIBRATION_WINDOW = 192


def start_decoder(
    model: Decoder,
    tokenizer: Tokenizer,
    end_tokens: frozenset[int],
    placement: Placement,
    options: LoadOptions,
    decoder_start: int | None = None,
    **features: Any,
) -> EngineRuntime:
    """`features` are `EngineRuntime`'s."""
    options.progress("compiling")
    vocabulary = len(model.head.output.weight)
    xla = WholeStepDecoder if placement.whole_steps else ByLayerDecoder
    backend = (
        placement.tries_int8 and _quantized(model, tokenizer, placement, options, decoder_start)
    ) or xla(model, placement, options)
    backend.compile()
    if (context := backend.cache_size.context) < model.context:
        options.warn(
            f"The cache holds a context of {context:,} tokens, and the model has "
            f"{model.context:,}. Give it more memory, or raise `cache_bytes`."
        )
    paged = PagedDecoder(backend, vocabulary, end_tokens)
    return EngineRuntime(paged, tokenizer, placement.description, decoder_start, **features)


def _quantized(
    model: Decoder,
    tokenizer: Tokenizer,
    placement: Placement,
    options: LoadOptions,
    decoder_start: int | None,
) -> "Int8Decoder | None":
    """None if this checkpoint is better left in float32."""
    from modelyard.backends.int8 import calibration  # Importing these compiles the kernels.
    from modelyard.backends.int8.decoder import Int8Decoder

    backend = Int8Decoder(model, placement.device, options)
    context, vocabulary = backend.cache_size.context, len(model.head.output.weight)

    def encoded(text: str) -> tuple[int, ...]:
        return tuple(token % vocabulary for token in tokenizer.encode(text))

    def samples(texts: abc.Sequence[str]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Sources and prompts. No task suits every encoder, so the target is the source."""
        if decoder_start is not None:
            sources = (encoded(text)[:context] for text in texts)
            return ((source, (decoder_start, *source[:-1])) for source in sources)
        tokens, window = encoded("\n\n".join(texts)), min(context, _CALIBRATION_WINDOW)
        return (((), tokens[at : at + window]) for at in range(0, len(tokens), window))

    def states(source: tuple[int, ...], prompt: tuple[int, ...]) -> Tensor:
        sequence, pages = Sequence(GenerationRequest(""), prompt, source=source), itertools.count()
        sequence.pages = tuple(itertools.islice(pages, pages_for(len(prompt))))
        sequence.source_pages = tuple(itertools.islice(pages, pages_for(len(source))))
        if source:
            backend.encode(Batch.of_texts([source], pages=[sequence.source_pages]))
        return np.asarray(backend.states(Batch.of_runs([(sequence, 0, len(prompt))])))

    def predict(texts: abc.Sequence[str]) -> Tensor:
        return np.asarray(backend.logits(np.concatenate([states(*one) for one in samples(texts)])))

    is_used = calibration.quantize(backend.matrices, predict, calibration.LOGITS, options.precision)
    return backend if is_used else None
