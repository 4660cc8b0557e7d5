"""Loads a Hugging Face folder whose model continues its prompt."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from modelyard.backends.xla.device import place
from modelyard.checkpoints.chat_template import read_chat_template
from modelyard.checkpoints.generation_config import (
    read_defaults,
    read_end_tokens,
    report_token_rules,
)
from modelyard.checkpoints.tokenizer import CheckpointTokenizer, any_of
from modelyard.checkpoints.unused import Warn
from modelyard.core.contracts import LoadOptions
from modelyard.generation.grammar import Grammars, Vocabulary
from modelyard.generation.runtime import EngineRuntime
from modelyard.generation.tool_calls import TAGGED_CALLS, CallFormat
from modelyard.models.operations import Decoder
from modelyard.runtimes.transformer.language import start_decoder


def load_decoder_only(
    read_config: Callable[[Path], Any],
    read_model: Callable[[Path, Any, Warn], Decoder],
    path: Path,
    options: LoadOptions,
) -> EngineRuntime:
    options.progress("reading weights")
    config = read_config(path)
    tokenizer = CheckpointTokenizer(path, config)
    end_tokens = read_end_tokens(path, config)
    report_token_rules(path, options.warn)
    placement = place(options)
    model = read_model(path, config, options.warn)
    chat = read_chat_template(tokenizer, options.warn)
    grammars = None
    if tokenizer.spells_any_byte and end_tokens:
        calls = chat.call_format if chat else TAGGED_CALLS
        vocabulary = partial(_vocabulary, tokenizer, len(model.head.output.weight), calls)
        grammars = Grammars(vocabulary, calls, options.max_batch_size)
        if chat:
            grammars.warm_up(end_tokens | chat.end_tokens)
    return start_decoder(
        *(model, tokenizer, end_tokens, placement, options),
        chat=chat,
        grammars=grammars,
        defaults=read_defaults(path, options.warn) if options.checkpoint_defaults else None,
    )


def _vocabulary(tokenizer: CheckpointTokenizer, size: int, calls: CallFormat) -> Vocabulary:
    """To a grammar, the special tokens that mark a call are text like any other."""
    special = tokenizer.special_tokens
    markers = {text for text in special if any(text in (part or "") for part in calls)}
    spellings = [tokenizer.spell(token) for token in range(size)]
    hidden = {token for text, token in special.items() if text not in markers}
    return Vocabulary(
        spellings,
        [token for token, spelling in enumerate(spellings) if token in hidden or not spelling],
        partial(tokenizer.encode_literally, markers=any_of(markers)),
    )
