"""One server with archives as each server's tools packed them. Handlers run in real MXNet."""

import shutil
from types import SimpleNamespace

import httpx
import pytest

from modelyard.core.contracts import LoadOptions
from modelyard.runtimes.mxnet.handlers.runtime import TOOLKITS
from modelyard.runtimes.mxnet.native.environment import find_interpreter
from tests.fixtures.images import LABELS, SHAPE, mxnet_files, write_files
from tests.fixtures.offline_jobs import write_config
from tests.released.without_ray import serving

SIGNATURE = {"inputs": [{"data_name": "data", "data_shape": [0, *SHAPE]}]}
ECHO = """
import os
from mms.service import PredictionException

class Echo:
    def initialize(self, context):
        self.name, self.calls = context.manifest["model"]["modelName"], 0

    def handle(self, data, context):
        self.calls += 1
        context.metrics.add_counter("calls", 1)
        asked = context.get_request_header(0, "X-Do")
        if asked == "raise":
            raise KeyError("no such city")
        if asked == "refuse":
            raise PredictionException("Too blurred", 422)
        if asked == "die":
            os._exit(3)
        if asked == "split":
            context.set_response_header(0, "X-A", "1\\r\\nX-B: 2")
        if asked == "create":
            context.set_response_status(201)
            context.set_response_content_type(0, "image/png")
            return [b"\\x00\\xff"]
        parts = {name: repr(value) for name, value in data[0].items()}
        key = context.get_request_header(0, "Authorization")
        return [{"name": self.name, "calls": self.calls, "parts": parts, "key": key}]
"""
SCRIPT = """
from sagemaker_inference import encoder, errors

def output_fn(prediction, accept):
    if accept == "text/html":
        raise errors.GenericInferenceToolkitError(406, "No pages")
    return encoder.encode(prediction.asnumpy() + 1, accept), accept
"""


@pytest.fixture(scope="package")
def handler_python():
    return find_interpreter(LoadOptions(), TOOLKITS)


@pytest.fixture(scope="package")
def vision_files(handler_python):
    """With the vision handler that multi-model-server's own package holds."""
    (service,) = handler_python.parents[1].glob("lib/*/*/mms/model_service/mxnet_vision_service.py")
    model = {"Service": service.name, "Signature": "signature.json", "Model-Name": "zoo"}
    model |= {"Symbol": "zoo-symbol.json", "Parameters": "zoo-0000.params"}
    return mxnet_files("zoo") | {
        "MANIFEST.json": {"Model": model},
        "signature.json": SIGNATURE | {"input_type": "image/jpeg"},
        "synset.txt": "\n".join(LABELS),
        service.name: service.read_text(),
    }


@pytest.fixture(scope="package")
def server(tmp_path_factory, vision_files):
    folder = tmp_path_factory.mktemp("archives")

    def packed(name, files, form="zip", **keys):
        archive = shutil.make_archive(folder / name, form, write_files(folder / name, files))
        source = shutil.move(archive, folder / f"{name}.mar") if form == "zip" else archive
        return {"type": "mxnet", "source": str(source), "threads": 1, **keys}

    plain = mxnet_files() | {"model-shapes.json": [{"name": "data", "shape": [100, *SHAPE]}]}
    manifest = {"model": {"modelName": "echo", "handler": "service"}}
    edited = vision_files["mxnet_vision_service.py"].replace("img_arr, w, h)", "img_arr, w, h) / 2")
    config = write_config(
        folder,
        stock=packed("stock", vision_files),
        real=packed("real", vision_files, handler=True),
        edited=packed("edited", vision_files | {"mxnet_vision_service.py": edited}),
        plain=packed("plain", plain, "gztar"),
        script=packed("script", plain | {"code/serve.py": SCRIPT}, "gztar", handler=True),
        echo=packed("echo", {"MAR-INF/MANIFEST.json": manifest, "service.py": ECHO}, handler=True),
    )
    with serving(config) as url, httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
        yield SimpleNamespace(url=url, http=http)
