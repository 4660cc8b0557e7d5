"""A request that aborts TensorFlow's process, among requests that must all be answered.

python -m benchmarks.poison

It restarts a replica four times, which is too slow for the tests.
"""

import sys
import tempfile
import time

from benchmarks import servers
from tests.fixtures.cluster import config_with
from tests.fixtures.steady_load import SteadyLoad

POISON = 1_000_000


def save_model(folder):
    """Doubles its input, unless the input is the poison."""
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def double(x):
        if tf.reduce_any(x == POISON):
            tf.raw_ops.Abort(error_msg="poison")
        return {"y": 2 * x}

    tf.saved_model.save(tf.Module(), folder, double)


def main():
    with tempfile.TemporaryDirectory() as folder:
        save_model(folder)
        models = {"double": {"type": "tensorflow", "source": folder, "max_replicas": 1}}
        path = "/v1/models/double:predict"
        with (
            servers.modelyard(config_with(models=models)) as cluster,
            SteadyLoad(lambda: cluster.post(path, instances=[21])["predictions"][0]) as load,
        ):
            started = time.monotonic()
            response = cluster.http.post(path, json={"instances": [POISON]})
            print(
                f"After {time.monotonic() - started:.0f} s: {response.status_code} {response.text}"
            )
            load.wait_for_more()
    print(f"{len(load.answers)} others answered, {len(load.failures)} failed {load.failures[:3]}")
    return bool(response.status_code != 500 or load.failures or set(load.answers) != {42})


if __name__ == "__main__":
    sys.exit(main())
