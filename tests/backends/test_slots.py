"""On a GPU a language model has as many slots as its cache can serve."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from modelyard.backends.cache_size import count_slots, size_cache
from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.contracts import LoadOptions
from modelyard.core.generation import GenerationRequest as Request
from modelyard.hosting.loading import load_runtime
from modelyard.runtimes.registry import RUNTIMES, RuntimeEntry
from tests.fixtures.completions import complete
from tests.fixtures.gpt2 import write_tiny_gpt2

GIB = 2**30


@pytest.mark.parametrize(
    ("free_gib", "has_encoder", "keys", "slots"),
    [
        (80, False, {}, 256),
        (2, False, {}, 96),  # 1.5 GiB of cache, and 16 MiB for a slot's 512 tokens
        (2, True, {}, 48),
        (0.1, False, {}, 20),
        (80, False, {"cache_bytes": GIB}, 64),
        (2, False, {"max_batch_size": 256}, 256),
        (80, False, {"max_batch_size": 3}, 3),
    ],
)
def test_slots_follow_the_share_of_the_card_unless_they_are_stated(
    monkeypatch, tmp_path, free_gib, has_encoder, keys, slots
):
    monkeypatch.setattr(RuntimeEntry, "load", lambda _entry, _path, options: options)
    config = ModelConfig(type="gpt2", source=str(tmp_path), **keys)
    options = load_runtime(config, config.source, Limits(), 0.5, print)
    memory = {"bytes_limit": 2 * (free_gib + 1) * GIB, "bytes_in_use": GIB}
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: memory)
    model = SimpleNamespace(context=1024, encode=has_encoder)
    assert count_slots(model, size_cache(model, 2**20, card, options), options) == slots


def test_the_engine_runs_no_more_at_once_than_that(tmp_path, monkeypatch):
    """A token takes 1,088 bytes, and the whole context three pages."""
    options = LoadOptions(256, "int8", cache_bytes=22 * 3 * 32 * 1088, slots_follow_cache=True)
    with closing(RUNTIMES["gpt2"].load(write_tiny_gpt2(tmp_path), options)) as runtime:
        launch, rows = runtime._model.launch, []
        monkeypatch.setattr(
            runtime._model, "launch", lambda step: rows.append(len(step.chunks)) or launch(step)
        )
        complete(runtime, *[Request("a", max_tokens=3, ignore_eos=True)] * 30)
    assert max(rows) == 22
