import numpy as np
import pytest

from tests.fixtures.mxnet_models import reference
from tests.fixtures.triton import Triton


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_32_mb_tensor(cluster, mxnet_models, transport):
    inputs, outputs = reference(mxnet_models, "wide")
    rows, key = {"data": inputs["data"].repeat(2048, 0)}, {"x-api-key": cluster.key}
    result = Triton(cluster, transport).infer("wide", rows, headers=key)
    for name, row in outputs.items():
        np.testing.assert_allclose(result.as_numpy(name), row.repeat(2048, 0), atol=1e-3)
