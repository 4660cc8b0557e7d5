from types import SimpleNamespace

import pytest

from modelyard.config.schema import parse_model
from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature, TensorSpec
from modelyard.gateway.arguments import as_predict_call
from modelyard.hosting.clients import for_clients
from modelyard.hosting.tensor_model import TensorModel
from tests.fixtures.images import write_files


class Mirror:
    """Answers with the pixels that it is given."""

    text, device, closed = None, "cpu", False

    def __init__(self, dtype, shape):
        specs = (TensorSpec("x", dtype, shape),), (TensorSpec("y", dtype, shape),)
        self.signatures = {DEFAULT_SIGNATURE: Signature(DEFAULT_SIGNATURE, *specs)}

    def predict(self, signature, inputs):
        return {"y": inputs["x"]}

    def close(self):
        self.closed = True


@pytest.fixture
def mirror(tmp_path_factory):
    """Loads a `Mirror` beside those files, with those config keys."""

    def load(files=(), dtype="float32", shape=(None, None, None, 3), **keys):
        folder = write_files(tmp_path_factory.mktemp("model"), dict(files))
        config, warnings = parse_model({"type": "tflite", "source": str(folder), **keys}), []
        runtime = for_clients(Mirror(dtype, shape), folder, config, warnings.append)
        model = TensorModel("mirror", 1, config, runtime)

        def pixels(*inputs):
            plan = model.plan(as_predict_call(list(inputs)))
            return plan.finish(*plan.runner.run([plan.work])).outputs["y"].unpack()

        return SimpleNamespace(pixels=pixels, warnings=warnings, model=model)

    return load
