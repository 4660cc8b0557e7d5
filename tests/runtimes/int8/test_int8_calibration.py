import numpy as np
from threadpoolctl import threadpool_limits

from modelyard.runtimes.int8.calibration import VECTORS, quantize
from modelyard.runtimes.int8.dense import Dense


def answers_when_calibrated_with(threads):
    random = np.random.default_rng(0)
    first, second = (Dense(random.standard_normal((1001, 1001), np.float32)) for _ in range(2))
    inputs = random.random((101, 1001), np.float32)
    with threadpool_limits(threads, "blas"):
        quantize([first, second], lambda _: second(first(inputs)), VECTORS, "int8")
    return second(first(inputs)).tobytes()


def test_the_weights_do_not_depend_on_the_number_of_threads():
    assert answers_when_calibrated_with(1) == answers_when_calibrated_with(2)
