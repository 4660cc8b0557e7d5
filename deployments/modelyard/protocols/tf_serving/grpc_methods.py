"""TF Serving's PredictionService and ModelService."""

from typing import Any

from modelyard.core.calls import PredictCall, Prediction, VersionChoice
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.tensors import pack_all
from modelyard.gateway.gateway import Gateway
from modelyard.protocols.tf_serving.examples import classifications, regressions, run_examples
from modelyard.protocols.tf_serving.messages import messages
from modelyard.protocols.tf_serving.status import version_statuses
from modelyard.protocols.tf_serving.tensor_proto import (
    data_type,
    read_tensor,
    write_shape,
    write_tensor,
)
from modelyard.protocols.wire.declared_shapes import ShapeBudget
from modelyard.protocols.wire.rpc import Rpc

_STATES = {"LOADING": 20, "AVAILABLE": 30, "END": 50}
_UNKNOWN_ERROR = 2


async def predict(gateway: Gateway, request: Any) -> Any:
    spec, budget = request.model_spec, ShapeBudget(gateway.limits)
    inputs = {
        name: read_tensor(f"inputs[{excerpt(name)}]", proto, budget)
        for name, proto in request.inputs.items()
    }
    call = PredictCall(
        pack_all(inputs),
        spec.signature_name or None,
        outputs=tuple(request.output_filter),
        exact_dtypes=True,
        version=_version(spec),
    )
    answer = await gateway.predict(_model(spec), call)
    response = messages.PredictResponse(model_spec=_served(spec, answer))
    for name, tensor in answer.outputs.items():
        write_tensor(tensor.unpack(), response.outputs[name])
    return response


async def classify(gateway: Gateway, request: Any) -> Any:
    answer, count = await _run_examples(gateway, request)
    rows = [
        {"classes": [{"label": label, "score": float(score)} for label, score in row]}
        for row in classifications(answer, count)
    ]
    spec = _served(request.model_spec, answer)
    return messages.ClassificationResponse(model_spec=spec, result={"classifications": rows})


async def regress(gateway: Gateway, request: Any) -> Any:
    answer, count = await _run_examples(gateway, request)
    rows = [{"value": value} for value in regressions(answer, count).tolist()]
    spec = _served(request.model_spec, answer)
    return messages.RegressionResponse(model_spec=spec, result={"regressions": rows})


async def get_model_metadata(gateway: Gateway, request: Any) -> Any:
    spec = request.model_spec
    if set(request.metadata_field) != {"signature_def"}:
        asked = excerpt(list(request.metadata_field))
        raise InvalidRequest(f"metadata_field: should be ['signature_def'], got {asked}")
    description = await gateway.describe(_model(spec), _version(spec))
    signatures = messages.SignatureDefMap()
    for name, signature in description.signatures.items():
        definition = signatures.signature_def[name]
        definition.method_name = f"tensorflow/serving/{signature.method}"
        for side in ("inputs", "outputs"):
            for tensor in getattr(signature, side):
                info = getattr(definition, side)[tensor.name]
                info.name = tensor.graph_name or tensor.name
                info.dtype = data_type(tensor.dtype).number
                write_shape(tensor.shape, info.tensor_shape)
    packed = {
        "type_url": "type.googleapis.com/tensorflow.serving.SignatureDefMap",
        "value": signatures.SerializeToString(),
    }
    return messages.GetModelMetadataResponse(
        model_spec={"name": spec.name, "version": {"value": description.version}},
        metadata={"signature_def": packed},
    )


async def get_model_status(gateway: Gateway, request: Any) -> Any:
    spec, response = request.model_spec, messages.GetModelStatusResponse()
    for version, state, error in await version_statuses(gateway, _model(spec), _version(spec)):
        status = {"error_code": _UNKNOWN_ERROR if error else 0, "error_message": error}
        response.model_version_status.add(version=version, state=_STATES[state], status=status)
    return response


async def _run_examples(gateway: Gateway, request: Any) -> tuple[Prediction, int]:
    spec, with_context = request.model_spec, request.input.example_list_with_context
    examples = request.input.example_list.examples or with_context.examples
    signature = spec.signature_name or None
    answer = await run_examples(
        gateway, _model(spec), _version(spec), signature, examples, with_context.context
    )
    return answer, len(examples)


def _model(spec: Any) -> str:
    if not spec.name:
        raise InvalidRequest("model_spec.name: is required")
    return str(spec.name)


def _version(spec: Any) -> VersionChoice:
    return int(spec.version.value) if spec.HasField("version") else spec.version_label or None


def _served(spec: Any, answer: Prediction) -> dict[str, object]:
    version = {"value": answer.version}
    return {"name": spec.name, "version": version, "signature_name": answer.signature}


_PREDICTION = "tensorflow.serving.PredictionService"
_MODEL = "tensorflow.serving.ModelService"
RPCS = [
    Rpc(_PREDICTION, "Predict", messages.PredictRequest, predict, "predict"),
    Rpc(_PREDICTION, "Classify", messages.ClassificationRequest, classify, "predict"),
    Rpc(_PREDICTION, "Regress", messages.RegressionRequest, regress, "predict"),
    Rpc(
        _PREDICTION,
        "GetModelMetadata",
        messages.GetModelMetadataRequest,
        get_model_metadata,
        "describe",
    ),
    Rpc(_MODEL, "GetModelStatus", messages.GetModelStatusRequest, get_model_status, "describe"),
]
