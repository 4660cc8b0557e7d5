"""A model's signatures, in the JSON that TF Serving prints for them."""

from modelyard.core.calls import Description
from modelyard.core.signatures import TensorSpec
from modelyard.protocols.tf_serving.tensor_proto import data_type


def metadata_json(model: str, description: Description) -> dict[str, object]:
    signatures = {
        name: {
            "inputs": {spec.name: _tensor_info(spec) for spec in signature.inputs},
            "outputs": {spec.name: _tensor_info(spec) for spec in signature.outputs},
            "method_name": f"tensorflow/serving/{signature.method}",
            "defaults": {},
        }
        for name, signature in description.signatures.items()
    }
    return {
        "model_spec": {"name": model, "signature_name": "", "version": str(description.version)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def _tensor_info(spec: TensorSpec) -> dict[str, object]:
    dims = [{"size": str(-1 if size is None else size), "name": ""} for size in spec.shape or ()]
    return {
        "dtype": data_type(spec.dtype).name,
        "tensor_shape": {"dim": dims, "unknown_rank": spec.shape is None},
        "name": spec.graph_name or spec.name,
    }
