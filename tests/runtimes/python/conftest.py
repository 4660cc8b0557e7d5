from contextlib import ExitStack, closing
from textwrap import dedent

import pytest

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import PredictCall
from modelyard.core.contracts import ignore_progress
from modelyard.core.errors import ModelyardError
from modelyard.core.tensors import pack_all, unpack_all
from modelyard.hosting.loaded_model import LoadedModel
from modelyard.hosting.loading import load_runtime


class Served:
    """A model as a replica holds it."""

    def __init__(self, config, runtime, warnings):
        self.runtime, self._warnings = runtime, warnings
        self.model = LoadedModel("m", config, 1, runtime)

    @property
    def warnings(self):
        return " ".join([*self._warnings, *self.model.traits().warnings])

    def together(self, *requests):
        """Each one's outputs or error, when they wait for the same batch."""
        plans = [self.model.tensor.plan(PredictCall(pack_all(inputs))) for inputs in requests]
        outcomes = self.model.tensor.runner.run([plan.work for plan in plans])
        return [
            one if isinstance(one, ModelyardError) else unpack_all(plan.finish(one).outputs)
            for plan, one in zip(plans, outcomes, strict=True)
        ]

    def answer(self, call):
        plan = self.model.tensor.plan(call)
        (outcome,) = plan.runner.run([plan.work])
        if isinstance(outcome, ModelyardError):
            raise outcome
        return plan.finish(outcome)

    def __call__(self, **inputs):
        return unpack_all(self.answer(PredictCall(pack_all(inputs))).outputs)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file below the current folder, which is the test's own."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    return write_file


@pytest.fixture
def write_model(write):
    """Writes a `Model` from the body of its `predict`, which has the input `x` at hand."""

    def write_class(*body, top="", name="m/model.py"):
        lines = [
            f"import os, sys, time\nimport numpy as np\n{top}\nclass Model:",
            "  def __init__(self, folder): self.folder, self.calls = folder, 0",
            "  def predict(self, inputs):\n    x = inputs['x']",
            *(f"    {line}" for line in body),
        ]
        return write(name, "\n".join(lines) + "\n")

    return write_class


@pytest.fixture
def load():
    with ExitStack() as stack:

        def load_model(source, type="python", limits=Limits(), **keys):  # noqa: B008
            config, warnings = ModelConfig(type=type, source=str(source), **keys), []
            runtime = load_runtime(
                config, config.source, limits, 0, ignore_progress, warnings.append
            )
            return Served(config, stack.enter_context(closing(runtime)), warnings)

        yield load_model
