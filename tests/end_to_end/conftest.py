"""One cluster for all these tests: the shipped config, and a few more models beside it."""

import shutil

import openai
import pytest

from tests.fixtures import saved_models
from tests.fixtures.cluster import Cluster, shipped_config
from tests.fixtures.tfhub_server import tfhub_server
from tests.fixtures.use_model import use_saved_model

ON_DEMAND = {"type": "tensorflow", "min_replicas": 0}


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launch")
    shutil.copytree(saved_models.half_plus_two(), folder / "models" / "half")
    config = shipped_config()
    config["applications"][0]["args"]["models"].update(
        half={**ON_DEMAND, "source": "models/half"},
        late={"type": "mxnet", "source": "models/late"},
        asleep={**ON_DEMAND, "source": "models/half"},
    )
    with (
        tfhub_server({"google/universal-sentence-encoder/4": use_saved_model()}) as hub,
        Cluster(config, folder, {"MODELYARD_TFHUB_URL": hub.url}) as cluster,
    ):
        yield cluster.wait_until_settled()


@pytest.fixture(scope="package")
def client(cluster):
    return openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="package")
def handle(cluster):
    with cluster.connected() as handle:
        yield handle
