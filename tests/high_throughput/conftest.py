"""A cluster with Ray's high-throughput settings, which change how every call travels."""

import pytest

from tests.fixtures.cluster import Cluster, config_with


@pytest.fixture(scope="package")
def cluster(tmp_path_factory, mxnet_models):
    models = {"wide": {"type": "mxnet", "source": str(mxnet_models / "wide")}}
    env = {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"}
    with Cluster(config_with(models=models), tmp_path_factory.mktemp("up"), env, grpc=True) as up:
        yield up.wait_until_settled()
