import os

import pytest

from modelyard.config.schema import Limits, ModelConfig
from modelyard.hosting import loading
from modelyard.hosting.loading import load_runtime
from modelyard.runtimes.registry import RuntimeEntry

VARIABLE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.mark.parametrize(("users", "seen"), [({}, "false"), ({VARIABLE: "true"}, "true")])
def test_jax_starts_without_preallocation_unless_the_user_asks(monkeypatch, tmp_path, users, seen):
    others = {name: value for name, value in os.environ.items() if name != VARIABLE}
    monkeypatch.setattr(os, "environ", others | users)
    monkeypatch.setattr(RuntimeEntry, "load", lambda *_: os.environ.get(VARIABLE))
    config = ModelConfig(type="gpt2", source=str(tmp_path))
    assert load_runtime(config, config.source, Limits(), True, print) == seen


@pytest.mark.parametrize(
    ("keys", "threads"),
    [({}, None), ({"cpus": 0.2}, 1), ({"cpus": 4}, 4), ({"cpus": 4, "threads": 2}, 2)],
)
def test_threads_are_as_stated_or_follow_the_reserved_cpus(monkeypatch, tmp_path, keys, threads):
    monkeypatch.setattr(RuntimeEntry, "load", lambda _entry, _path, options: options.threads)
    monkeypatch.setattr(loading, "for_clients", lambda runtime, *_: runtime)
    config = ModelConfig(type="mxnet", source=str(tmp_path), **keys)
    assert load_runtime(config, config.source, Limits(), False, print) == threads
