"""`type: t5`: a Hugging Face or T5X checkpoint."""

from pathlib import Path

from modelyard.backends.xla.device import place
from modelyard.checkpoints.generation_config import (
    read_defaults,
    read_end_tokens,
    report_token_rules,
)
from modelyard.checkpoints.t5.tokenizer import choose_tokenizer
from modelyard.checkpoints.t5.weights import open_checkpoint as open_checkpoint
from modelyard.checkpoints.t5.weights import read_model
from modelyard.checkpoints.unused import report_adapter
from modelyard.core.contracts import LoadOptions
from modelyard.generation.runtime import EngineRuntime
from modelyard.runtimes.transformer.language import start_decoder


def load(path: Path, options: LoadOptions) -> EngineRuntime:
    options.progress("reading weights")
    config, tensors = open_checkpoint(path)
    start = config.decoder_start_token_id
    tokenizer = choose_tokenizer(path, options.vocabulary, config, options.warn)
    end_tokens = read_end_tokens(path, config)
    report_token_rules(path, options.warn, start)
    report_adapter(path, options.warn)
    placement = place(options)
    model = read_model(tensors, config, options.warn)
    defaults = read_defaults(path, options.warn, start) if options.checkpoint_defaults else None
    return start_decoder(model, tokenizer, end_tokens, placement, options, start, defaults=defaults)
