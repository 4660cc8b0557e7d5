"""A request that aborts TensorFlow's process, among requests that must all be answered.

python -m benchmarks.poison

A stateful model then gets it too, and must not run it twice. The five restarts are too slow for
the tests.
"""

import sys
import tempfile
import time

from benchmarks import servers
from tests.fixtures.cluster import config_with
from tests.fixtures.steady_load import SteadyLoad

POISON = 1_000_000


def save_model(folder, stateful):
    """Doubles its input, unless the input is the poison."""
    import tensorflow as tf

    module = tf.Module()
    module.calls = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def double(x):
        if stateful:
            module.calls.assign_add(1)

        def abort():
            # Without the dependency, TensorFlow prunes the op.
            with tf.control_dependencies([tf.raw_ops.Abort(error_msg="poison")]):
                return tf.identity(x)

        return {"y": 2 * tf.cond(tf.reduce_any(x == POISON), abort, lambda: x)}

    tf.saved_model.save(module, folder, double)
    return {"type": "tensorflow", "source": folder, "max_replicas": 1}


def ask(cluster, model):
    return cluster.post(f"/v1/models/{model}:predict", instances=[21])["predictions"][0]


def poison(cluster, model):
    started = time.monotonic()
    response = cluster.http.post(f"/v1/models/{model}:predict", json={"instances": [POISON]})
    print(f"{model}, {time.monotonic() - started:.0f} s: {response.status_code} {response.text}")
    return response


def main():
    with tempfile.TemporaryDirectory() as folder:
        models = {
            name: save_model(f"{folder}/{name}", stateful=name == "counting")
            for name in ("double", "counting")
        }
        with servers.modelyard(config_with(models=models)) as cluster:
            with SteadyLoad(lambda: ask(cluster, "double")) as load:
                is_refused = poison(cluster, "double").status_code == 500
                load.wait_for_more()
            ran_once = "not run again" in poison(cluster, "counting").text
            came_back = ask(cluster, "counting") == 42
    print(f"{len(load.answers)} others answered, {len(load.failures)} failed {load.failures[:3]}")
    unharmed = not load.failures and set(load.answers) == {42}
    return not (is_refused and unharmed and ran_once and came_back)


if __name__ == "__main__":
    sys.exit(main())
