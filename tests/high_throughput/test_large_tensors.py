import numpy as np
import pytest

from modelyard.client import Client
from tests.fixtures.mxnet_models import reference
from tests.fixtures.triton import Triton


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_32_mb_tensor(cluster, mxnet_models, transport):
    inputs, outputs = reference(mxnet_models, "wide")
    rows, key = {"data": inputs["data"].repeat(2048, 0)}, {"x-api-key": cluster.key}
    result = Triton(cluster, transport).infer("wide", rows, headers=key)
    for name, row in outputs.items():
        np.testing.assert_allclose(result.as_numpy(name), row.repeat(2048, 0), atol=1e-3)


def test_the_client_carries_a_32_mb_tensor(cluster, mxnet_models):
    inputs, outputs = reference(mxnet_models, "wide")
    with Client(cluster.url, api_key=cluster.key) as client:
        result = client.predict("wide", inputs["data"].repeat(2048, 0))
    for name, row in outputs.items():
        np.testing.assert_allclose(result[name], row.repeat(2048, 0), atol=1e-3)
