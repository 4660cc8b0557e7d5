"""`GET /v1/describe/NAME[@VERSION]`: what a client needs in order to build a request."""

from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import Response

from modelyard.core.examples import Example
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.wire.endpoint import endpoint
from modelyard.protocols.wire.json_tensors import tensor_to_json, with_json_tensors
from modelyard.protocols.wire.json_text import json_response


async def describe(gateway: Gateway, request: Request) -> Response:
    route, version = gateway.named(request.path_params["model"])
    description = await gateway.describe(route.name, version)
    weights = route.config.version_weights
    signatures = {key: asdict(signature) for key, signature in description.signatures.items()}
    for key, example in description.examples.items():
        signatures[key]["example"] = _example_json(example)
    return json_response(
        {
            "name": route.name,
            "version": description.version,
            "served_versions": description.served_versions,
            "traffic": {str(number): weight for number, weight in weights.items()},
            "tasks": description.tasks,
            "default_signature": description.default_signature,
            "signatures": signatures,
        }
    )


def _example_json(example: Example) -> object:
    if any(one.values.dtype.startswith("complex") for one in example.inputs.values()):
        return None  # JSON cannot carry it.
    is_binary = example.features is not None
    inputs = {
        name: {"shape": shape, "values": tensor_to_json(values.unpack(), binary=is_binary)}
        for name, (shape, values) in example.inputs.items()
    }
    features = with_json_tensors(example.features)
    return {"inputs": inputs, "features": features, "is_guess": example.is_guess}


ROUTES = [endpoint("GET", "/v1/describe/{model}", describe, operation="describe")]
