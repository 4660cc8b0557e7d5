import pytest
import tensorflow as tf

from modelyard.core.contracts import LoadOptions
from modelyard.runtimes.registry import RUNTIMES


@pytest.fixture
def load():
    runtimes = []

    def load_folder(folder):
        runtimes.append(RUNTIMES["tensorflow"].load(folder, LoadOptions()))
        return runtimes[-1]

    yield load_folder
    for runtime in runtimes:
        runtime.close()


@pytest.fixture
def load_function(load, tmp_path):
    """Save a function as a TF2 model's `serving_default`, with what it uses, and load that."""

    def save_and_load(function, *specs, **tracked):
        model = tf.Module()
        model.tracked = tracked
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)
        tf.saved_model.save(model, str(tmp_path / "model"), traced)
        return load(tmp_path / "model")

    return save_and_load
