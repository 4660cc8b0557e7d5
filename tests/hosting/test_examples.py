from types import SimpleNamespace

import pytest

from modelyard.core.contracts import TextInterface
from modelyard.core.errors import InvalidRequest
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.hosting.examples import find_examples
from modelyard.hosting.traits import Traits, shared_traits


def example_for(declared, taken, stateful=False, **attributes):
    """The example's shape, whether it is a guess, and how often the model was run."""
    runs = []

    def predict(signature, inputs):
        runs.append(inputs)
        if inputs["x"].shape != taken:
            raise InvalidRequest("It does not fit.")

    signature = Signature("s", (TensorSpec("x", "float32", declared),), (), stateful=stateful)
    runtime = SimpleNamespace(signatures={"s": signature}, text=None, predict=predict, **attributes)
    example = find_examples(runtime, {})["s"]
    return example.tensors()["x"].shape, example.is_guess, len(runs)


@pytest.mark.parametrize(
    ("declared", "taken"),
    [((None, 3, None, None), (1, 3, 48, 48)), (None, (1, 784)), (None, (1, 224, 224, 3))],
)
def test_an_example_has_sizes_that_the_model_answered(declared, taken):
    assert example_for(declared, taken)[:2] == (taken, False)


def test_one_that_was_never_answered_is_called_a_guess():
    assert example_for((None, None), (1, 7))[:2] == ((1, 1), True)


def test_nothing_runs_where_there_is_no_choice_or_a_run_may_leave_a_trace():
    assert example_for((None, 5), (1, 5)) == ((1, 5), False, 0)
    assert example_for(None, (), stateful=True) == ((), True, 0)
    assert example_for((None, 3, None, None), (), stateful=True) == ((1, 3, 224, 224), True, 0)
    assert example_for((None, None), (1, 24), reset=lambda: None) == ((1, 1), True, 0)
    assert example_for((None, None), (1, 24), language=object()) == ((1, 1), True, 0)


def test_an_example_that_cannot_be_made_fails_no_load_and_costs_no_other_signature_its_own():
    def encode(texts, truncate):
        raise KeyError("sentence")

    spec = TensorSpec("x", "float32", (None, 5))
    signatures = {name: Signature(name, (spec,), ()) for name in ("text", "plain")}
    text = TextInterface("embed", "text", "y", encode)
    assert find_examples(SimpleNamespace(signatures=signatures, text=text), {}).keys() == {"plain"}


def test_a_model_with_split_traffic_offers_what_each_version_can_do():
    versions = [Traits(tasks=["tag", "embed"], context=64), Traits(tasks=["embed"], context=32)]
    assert shared_traits(versions) == (("embed",), 32)
