import asyncio

import pytest

from modelyard import InvalidRequest
from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import Description
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.hosting.tensor_model import TensorModel
from modelyard.protocols.tf_serving.examples import run_examples
from modelyard.protocols.tf_serving.predict import predict
from tests.fixtures.fake_runtime import FakeRuntime

NO_TENSORS = [[[1], [2, 3]], [1, "a"], None, {"a": 1}, [0] * 11]


class DoublingGateway:
    limits = Limits(max_rows=10)
    runtime = FakeRuntime(lambda x: x * 2)

    async def describe(self, model, version):
        return Description(1, [1], ["predict"], self.runtime.signatures)

    async def predict(self, model, call):
        config = ModelConfig(type="tensorflow", source="model")
        plan = TensorModel(model, 1, config, self.runtime).plan(call)
        return plan.finish(*plan.runner.run([plan.work]))


def answer(**body):
    return asyncio.run(predict(DoublingGateway(), "double", None, body))[0]


@pytest.mark.parametrize("value", NO_TENSORS)
def test_the_columnar_form_passes_over_an_extra_name_whatever_it_holds(value):
    assert answer(inputs={"extra": value, "x": [1, 2]})["outputs"].tolist() == [2, 4]


def test_a_ragged_input_is_refused_by_its_name_and_so_is_a_rows_extra():
    with pytest.raises(InvalidRequest, match=r"inputs\['x'\]: its lists differ"):
        answer(inputs={"extra": None, "x": [[1], [2, 3]]})
    with pytest.raises(InvalidRequest, match="extra"):
        answer(instances=[{"extra": None, "x": 1}])


async def test_examples_for_a_signature_that_takes_none_are_told_which_do():
    gateway = DoublingGateway()
    gateway.runtime = FakeRuntime(lambda x: x * 2)
    with pytest.raises(InvalidRequest, match=r"^This model has no signature that takes tf.Exam"):
        await run_examples(gateway, "double", None, None, [b""], b"")
    for name, dtype in (("parses", "string"), ("numeric", "float32")):
        inputs = (TensorSpec("inputs", dtype),)
        gateway.runtime.signatures[name] = Signature(name, inputs, (), "regress")
    with pytest.raises(InvalidRequest, match=r"^signature_name: .* tf.Examples: parses\. Wrong"):
        await run_examples(gateway, "double", None, None, [b""], b"")
