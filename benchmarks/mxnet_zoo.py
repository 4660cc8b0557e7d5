"""Checkpoints for the MXNet benchmarks: Gluon's image models, and two text models."""

import json
from pathlib import Path

from tests.fixtures.isolation import CACHE

FOLDER = CACHE / "mxnet_zoo"
GLUON = {
    **dict.fromkeys(("resnet18_v1", "resnet50_v1", "resnet50_v2"), 224),
    **dict.fromkeys(("mobilenet1.0", "mobilenetv2_1.0", "densenet121"), 224),
    "inceptionv3": 299,
    **dict.fromkeys(("squeezenet1.1", "vgg11_bn", "alexnet"), 224),
}
"""Each with the side of its images."""
MODELS = ["banking77", "lstm", *GLUON]


def checkpoint(name):
    """Its folder. Random weights are drawn on first use, and kept."""
    from tests.fixtures.mxnet_graphs import run_in_mxnet
    from tests.fixtures.mxnet_models import EXAMPLE

    if name == "banking77":
        return EXAMPLE
    folder = FOLDER / name
    declared = folder / "model-shapes.json"
    if not declared.exists():
        shape = [1, 3, GLUON[name], GLUON[name]] if name in GLUON else [1, 60]
        run_in_mxnet(Path(__file__).parent / "peers/gluon_zoo.py", folder, name, *shape)
        declared.write_text(json.dumps([{"name": "data", "shape": shape}]))
    return folder
