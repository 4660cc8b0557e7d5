"""The released classes still run, and a seed gives the text that it gave with them."""

from contextlib import closing

import numpy as np
import pytest
from modelyard.runtimes.jax_common.device import place
from modelyard.runtimes.jax_common.tokenizer import CheckpointTokenizer

from modelyard.core.contracts import LoadOptions
from modelyard.core.generation import GenerationRequest as Request
from modelyard.generation.runtime import EngineRuntime
from modelyard.runtimes.registry import RUNTIMES
from tests.fixtures.compiling import compiling_on_demand
from tests.fixtures.completions import complete
from tests.fixtures.gpt2 import END, write_tiny_gpt2
from tests.fixtures.t5 import write_tiny_t5
from tests.fixtures.tiny_bert import CASES, TEXTS, write_tiny_bert

SETTINGS = [{}, {"top_p": 0.8}, {"top_k": 9, "repetition_penalty": 1.3}, {"num_beams": 2}]
REQUESTS = [
    Request("the cat " * words, seed, 36, ignore_eos=True, logprobs=0, **settings)
    for seed, (words, settings) in enumerate(zip([5, 1, 5, 2], SETTINGS, strict=True))
]


def released_gpt2(folder, options):
    from modelyard.runtimes.gpt2 import int8_layers, jax_layers, model, network, weights

    config, placement = weights.read_config(folder), place(options)
    read, tokenizer = (
        weights.read_weights(folder, config, placement),
        CheckpointTokenizer(folder, config),
    )
    shape = network.Architecture(config.n_head, 1e-5, "gelu_new", on_cpu=True)
    if placement.tries_int8:
        layers = int8_layers.quantized(shape, read, tokenizer, options)
    else:
        layers = jax_layers.Gpt2JaxLayers(shape, read, placement, 2)
    return EngineRuntime(model.Gpt2Model(layers, placement, 2, frozenset([END])), tokenizer, "cpu")


def released_t5(folder, options):
    from modelyard.runtimes.t5 import (
        int8_layers,
        jax_layers,
        model,
        network,
        runtime,
        tokenizer,
        weights,
    )

    (config, tensors), placement = runtime.open_checkpoint(folder), place(options)
    read = weights.read_weights(tensors, config, placement)
    words = tokenizer.choose_tokenizer(folder, options.vocabulary, config)
    shape = network.Architecture(
        config.num_heads, config.layer_norm_epsilon, config.activation, True
    )
    if placement.tries_int8:
        layers = int8_layers.quantized(config, read, words, options)
    else:
        layers = jax_layers.T5JaxLayers(shape, config, read, placement, 2)
    return EngineRuntime(model.T5Model(layers, placement, 2, frozenset([1])), words, "cpu", 0)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_a_seed_gives_the_text_that_it_gave(tmp_path, kind, precision):
    write, released = (
        (write_tiny_gpt2, released_gpt2) if kind == "gpt2" else (write_tiny_t5, released_t5)
    )
    write(tmp_path)
    options = LoadOptions(
        4, precision, vocabulary=tmp_path / "spiece.model" if kind == "t5" else None
    )
    with (
        compiling_on_demand(),
        closing(released(tmp_path, options)) as old,
        closing(RUNTIMES[kind].load(tmp_path, options)) as new,
    ):
        for was, now in zip(complete(old, *REQUESTS), complete(new, *REQUESTS), strict=True):
            assert now.token_ids == was.token_ids
            logprobs = ([entry.logprob for entry in one.logprobs] for one in (now, was))
            np.testing.assert_allclose(
                *logprobs, atol=1e-4 if precision == "float32" else 0, rtol=0
            )


@pytest.mark.parametrize(
    ("precision", "case"), [("float32", "plain"), ("int8", "dense"), ("int8", "mpnet")]
)
def test_the_released_encoder_gives_the_same_vectors(tmp_path, precision, case):
    from modelyard.runtimes.bert import config, encoder, int8_encoder, modules, packing, weights

    options = LoadOptions(precision=precision)
    with compiling_on_demand():
        runtime = RUNTIMES["bert"].load(write_tiny_bert(tmp_path, **CASES[case]), options)
    inputs, _ = runtime.text.encode(TEXTS, True)
    sizes = config.EncoderConfig.read(tmp_path)
    old = encoder.Encoder(
        sizes,
        weights.read_weights(tmp_path, sizes, place(options)),
        modules.read_modules(tmp_path),
        packing.Packer.for_device(sizes.max_tokens, is_cpu=True),
    )
    if precision == "int8":
        old = int8_encoder.quantized(old, runtime._tokenizer, precision)
    now = runtime.predict("tokens", inputs)["embeddings"]
    np.testing.assert_allclose(now, old.embed(inputs["input_ids"], inputs["lengths"]), atol=1e-5)
