"""`auto` with 8-bit activations, held to the quality rule: 2% of perplexity on 5,000 tokens.

The reference is float32, which other tests hold to transformers. The text is new to calibration.
"""

import logging
from contextlib import closing
from pydoc_data.topics import topics

import numpy as np
import pytest

from modelyard.backends.xla import device
from modelyard.core.contracts import LoadOptions
from modelyard.core.generation import GenerationRequest as Request
from modelyard.runtimes.registry import RUNTIMES
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.completions import complete
from tests.fixtures.t5 import published_t5

BLOCKS = {" ".join(block.split()) for text in topics.values() for block in text.split("\n\n")}
PARAGRAPHS = sorted(text for text in BLOCKS if text[:1].isupper() and 200 < len(text) < 400)[:75]


@pytest.mark.skipif(not device.has_int8(), reason="`auto` takes int8 only with AVX2")
@pytest.mark.long
def test_t5_keeps_the_quality_rule_and_alone_equals_batched(caplog):
    def loaded(precision):
        options = LoadOptions(4, precision=precision)
        return closing(RUNTIMES["t5"].load(published_t5("t5-small"), options))

    inputs = [f"summarize: {text}" for text in PARAGRAPHS]
    with compiling_on_demand(), loaded("float32") as runtime:
        pairs = runtime.prepare_pairs(inputs, PARAGRAPHS)
        exact = runtime.score(pairs)
    with caplog.at_level(logging.INFO, "modelyard"), loaded("auto") as runtime:
        scores = runtime.score(pairs)
        requests = [Request(text[:60], max_tokens=8, seed=1, logprobs=0) for text in PARAGRAPHS[:6]]
        assert complete(runtime, *requests) == [complete(runtime, one)[0] for one in requests]

    assert "Using int8: with 8-bit activations" in caplog.text
    tokens = sum(len(pair.tokens) - pair.target_start for pair in pairs)
    assert tokens >= 5000
    assert np.exp((sum(exact) - sum(scores)) / tokens) == pytest.approx(1, abs=0.02)
