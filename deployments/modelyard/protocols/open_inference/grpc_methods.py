"""The protocol's GRPCInferenceService."""

from typing import Any

import numpy as np

from modelyard.core.errors import InvalidRequest
from modelyard.core.tensors import STRING, PackedTensor
from modelyard.core.versions import version_choice
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.open_inference import service
from modelyard.protocols.open_inference.messages import messages
from modelyard.protocols.open_inference.tensors import DeclaredInput, to_raw
from modelyard.protocols.wire.declared_shapes import ShapeBudget
from modelyard.protocols.wire.rpc import Rpc

_CONTENTS_FIELDS = {
    "bool": "bool_contents",
    **dict.fromkeys(("int8", "int16", "int32"), "int_contents"),
    "int64": "int64_contents",
    **dict.fromkeys(("uint8", "uint16", "uint32"), "uint_contents"),
    "uint64": "uint64_contents",
    "float32": "fp32_contents",
    "float64": "fp64_contents",
    STRING: "bytes_contents",
}


async def server_live(gateway: Gateway, request: Any) -> Any:
    return messages.ServerLiveResponse(live=True)


async def server_ready(gateway: Gateway, request: Any) -> Any:
    return messages.ModelReadyResponse(ready=await gateway.is_ready())


async def server_metadata(gateway: Gateway, request: Any) -> Any:
    return messages.ServerMetadataResponse(**service.SERVER_METADATA)


async def model_ready(gateway: Gateway, request: Any) -> Any:
    version = version_choice(request.version)
    ready = await service.model_is_ready(gateway, request.name, version)
    return messages.ModelReadyResponse(ready=ready)


async def model_metadata(gateway: Gateway, request: Any) -> Any:
    version = version_choice(request.version)
    metadata = await service.model_metadata(gateway, request.name, version)
    return messages.ModelMetadataResponse(**metadata)


async def model_infer(gateway: Gateway, request: Any) -> Any:
    for part in (request, *request.inputs, *request.outputs):
        service.refuse_unsupported(part.parameters)
    answer = await service.infer(
        gateway,
        request.model_name,
        version_choice(request.model_version),
        _read_inputs(request, ShapeBudget(gateway.limits)),
        [output.name for output in request.outputs],
        {name: _value_of(parameter) for name, parameter in request.parameters.items()},
    )
    return messages.ModelInferResponse(
        model_name=request.model_name,
        model_version=str(answer.version),
        id=request.id,
        outputs=[service.output_header(*output) for output in answer.outputs.items()],
        raw_output_contents=[to_raw(tensor) for tensor in answer.outputs.values()],
    )


def _value_of(parameter: Any) -> object:
    """Whichever of its fields is set; None for false, 0 and the empty string."""
    return next((value for _, value in parameter.ListFields()), None)


def _read_inputs(request: Any, budget: ShapeBudget) -> list[tuple[str, PackedTensor]]:
    raws = request.raw_input_contents
    if raws and len(raws) != len(request.inputs):
        raise InvalidRequest(
            f"raw_input_contents: should have {len(request.inputs)} entries, got {len(raws)}"
        )
    inputs = []
    for index, entry in enumerate(request.inputs):
        declared = DeclaredInput(entry.name, entry.datatype, entry.shape, budget)
        tensor = (
            declared.from_raw(raws[index]) if raws else _from_contents(declared, entry.contents)
        )
        inputs.append((entry.name, tensor))
    return inputs


def _from_contents(declared: DeclaredInput, contents: Any) -> PackedTensor:
    if declared.dtype not in _CONTENTS_FIELDS:
        raise InvalidRequest(f"{declared.field}: {declared.dtype} needs raw_input_contents")
    values = getattr(contents, _CONTENTS_FIELDS[declared.dtype])
    declared.check_count(len(values))
    if declared.dtype == STRING:
        return PackedTensor(STRING, declared.shape, tuple(values))
    try:
        return declared.from_raw(np.fromiter(values, declared.dtype).tobytes())
    except OverflowError:
        raise InvalidRequest(f"{declared.field}: a value does not fit {declared.dtype}") from None


_SERVICE = "inference.GRPCInferenceService"
RPCS = [
    Rpc(_SERVICE, "ServerLive", messages.ServerLiveRequest, server_live),
    Rpc(_SERVICE, "ServerReady", messages.ServerLiveRequest, server_ready),
    Rpc(_SERVICE, "ServerMetadata", messages.ServerLiveRequest, server_metadata),
    Rpc(_SERVICE, "ModelReady", messages.ModelReadyRequest, model_ready),
    Rpc(_SERVICE, "ModelMetadata", messages.ModelReadyRequest, model_metadata, "describe"),
    Rpc(_SERVICE, "ModelInfer", messages.ModelInferRequest, model_infer, "predict"),
]
