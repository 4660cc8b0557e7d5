"""One cluster for all these tests: the shipped config, and a few more models in both forms."""

import shutil

import openai
import pytest

from tests.fixtures import images, recipes, saved_models
from tests.fixtures.cluster import Cluster, model_application, shipped_config
from tests.fixtures.public_data import PUBLIC_DATA
from tests.fixtures.tfhub_server import tfhub_server
from tests.fixtures.tflite_models import half_plus_two_tflite, tiny_gpt2_tflite
from tests.fixtures.tiny_heads import write_tiny_head
from tests.fixtures.use_model import use_saved_model

PUBLIC_MODELS = {
    "half_plus_two": (123, "saved_model_half_plus_two_cpu/00000123"),
    "half_plus_two_tf2": (124, "saved_model_half_plus_two_tf2_cpu/00000123"),
    "half_plus_three": (125, "saved_model_half_plus_three/00000123"),
    "public_counter": (126, "saved_model_counter/00000123"),
}
SAMPLES = {"capture": {"path": "captures", "max_size": "64KiB"}}


def as_versions(folder, models):
    """Many models as the labelled versions of one, so that they share a replica's start-up."""
    for number, source in models.values():
        shutil.copytree(source, folder / str(number))
    labels = {label: number for label, (number, _) in models.items()}
    return {"source": str(folder), "versions": "all", "labels": labels, "max_replicas": 1}


@pytest.fixture(scope="package")
def cluster(tmp_path_factory, mxnet_models):
    folder = tmp_path_factory.mktemp("launch")
    shutil.copytree(saved_models.half_plus_two(), folder / "models" / "half" / "1")
    graphs = {"identity": (1, saved_models.identity()), "counter": (2, saved_models.counter())}
    for label, (number, path) in PUBLIC_MODELS.items() if PUBLIC_DATA.exists() else ():
        graphs[label] = number, PUBLIC_DATA / "savedmodels" / path
    checkpoints = {"several": (1, mxnet_models / "several"), "wide": (2, mxnet_models / "wide")}
    lite = {"half_plus_two": (1, half_plus_two_tflite()), "gpt2": (2, tiny_gpt2_tflite())}
    images.write_files(folder / "models" / "zoo", images.stock_vision_files())
    config = shipped_config()
    config["applications"][0]["args"].setdefault("models", {}).update(
        half={"type": "tensorflow", "source": "models/half", "poll_seconds": 0.3, **SAMPLES},
        graphs={"type": "tensorflow", "traffic": {1: 1}, **as_versions(folder / "tf", graphs)},
        lite={"type": "tflite", **as_versions(folder / "lite", lite)},
        intent_jax={"type": "mxnet-jax", "source": "example://banking77", "max_batch_size": 4},
        late={"type": "mxnet", "source": "models/late"},
        asleep={"type": "tensorflow", "source": "models/half", "min_replicas": 0},
    )
    # Listed after `intent`, since the console offers the first model of a type.
    keys = {"type": "mxnet", "traffic": {1: 1}, **as_versions(folder / "mx", checkpoints)}
    config["applications"].append(model_application("checkpoints", keys))
    keys = {"type": "mxnet", "source": "models/zoo", "min_replicas": 0, "max_replicas": 1}
    config["applications"].append(model_application("zoo", keys))
    for version, head in enumerate(("pair", "tags"), 1):
        write_tiny_head(folder / "heads" / str(version), "bert", head)
    keys = {"type": "bert", "source": "heads", "precision": "float32", "traffic": {1: 1, 2: 1}}
    config["applications"].append(model_application("heads", {**keys, "max_replicas": 1}))
    config["applications"][0]["args"]["pipelines"] |= recipes.pipelines()
    for name in ("reranker", "assistant"):
        keys = recipes.applications()[name]["args"] | {"min_replicas": 0, "max_replicas": 1}
        config["applications"].append(model_application(name, keys))
    with (
        tfhub_server({"google/universal-sentence-encoder/4": use_saved_model()}) as hub,
        Cluster(config, folder, {"MODELYARD_TFHUB_URL": hub.url}, grpc=True) as cluster,
    ):
        yield cluster.wait_until_settled()


@pytest.fixture(scope="package")
def client(cluster):
    return openai.OpenAI(base_url=f"{cluster.url}/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="package")
def handle(cluster):
    with cluster.connected() as handle:
        yield handle
