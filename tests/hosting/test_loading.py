import os

import pytest

from modelyard.config.schema import Limits, ModelConfig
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
