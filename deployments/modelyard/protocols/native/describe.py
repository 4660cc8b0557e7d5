"""`GET /v1/describe/NAME[@VERSION]`: what a client needs in order to build a request."""

from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import Response

from modelyard.core.versions import version_choice
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.wire.endpoint import endpoint
from modelyard.protocols.wire.json_text import json_response


async def describe(gateway: Gateway, request: Request) -> Response:
    name, _, version = request.path_params["model"].partition("@")
    description = await gateway.describe(name, version_choice(version))
    signatures = {key: asdict(signature) for key, signature in description.signatures.items()}
    return json_response(
        {
            "name": name,
            "version": description.version,
            "served_versions": description.served_versions,
            "tasks": description.tasks,
            "default_signature": description.default_signature,
            "signatures": signatures,
        }
    )


ROUTES = [endpoint("GET", "/v1/describe/{model}", describe)]
