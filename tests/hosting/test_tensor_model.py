import numpy as np
import pytest

from modelyard import InferenceFailed
from modelyard.config.schema import ModelConfig
from modelyard.core.calls import PredictCall
from modelyard.core.tensors import pack_all
from modelyard.hosting.tensor_model import TensorModel
from tests.fixtures.fake_runtime import FakeRuntime


def plan(stateful, repeated):
    runtime = FakeRuntime(lambda x: x, stateful=stateful)
    model = TensorModel("m", 1, ModelConfig(type="tensorflow", source="here"), runtime)
    return model.plan(PredictCall(pack_all({"x": np.ones((2, 3), np.float32)}), repeated=repeated))


def test_a_stateful_model_refuses_a_call_that_may_have_run_already():
    assert plan(stateful=True, repeated=False).work.inputs["x"].shape == (2, 3)
    with pytest.raises(InferenceFailed, match="not run again"):
        plan(stateful=True, repeated=True)


def test_any_other_model_runs_it_again():
    assert plan(stateful=False, repeated=True).work.inputs["x"].shape == (2, 3)
