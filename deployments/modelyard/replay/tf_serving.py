"""A model on TF Serving, through its REST API."""

import json
from functools import partial
from typing import Any

import httpx

from modelyard.batching.inputs import cast_losslessly, conform, find_signature
from modelyard.client.connection import Connection, Post
from modelyard.client.exchanges import Exchange
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import Tensor, Tensors
from modelyard.offline.inputs import Record
from modelyard.offline.records import field_of
from modelyard.protocols.tf_serving.tensor_proto import dtype_called
from modelyard.protocols.wire.json_tensors import tensor_from_json, with_json_tensors
from modelyard.protocols.wire.json_text import dump_json
from modelyard.replay.bodies import Body, json_text, read_body
from modelyard.replay.requests import RequestOptions, option_of, tensors_in
from modelyard.replay.side import Side, expecting

EXAMPLE_TASKS = {"classify-examples": "classify", "regress-examples": "regress"}
"""Each is the route of that name, which takes tf.Examples as JSON."""


class TfServingModel(Side):
    server = "TF Serving"

    def __init__(
        self, connection: Connection, origin: str, model: str, choice: str, method: str
    ) -> None:
        """`model` is its path, and `choice` is empty, `/versions/N` or `/labels/L`."""
        self.connection = connection
        with expecting("TF Serving's metadata"):
            found = connection.get(f"{model}{choice}/metadata").json()
            self._path = f"{model}/versions/{int(found['model_spec']['version'])}"
            listed = found["metadata"]["signature_def"]["signature_def"]
            self.signatures = {name: _signature(name, one) for name, one in listed.items()}
        self.name = origin + self._path
        self.tasks = ["predict" if method == "predict" else f"{method}-examples"]

    def exchange(self, task: str, record: Record, options: RequestOptions) -> Exchange[Any]:
        if task in EXAMPLE_TASKS:
            return examples_exchange(self._path, task, record, options)
        signature = find_signature(self.signatures, option_of(record, options, "signature"))
        inputs = conform(tensors_in(record, options, signature), signature)
        # The columnar form, since the row form cannot carry an output that has no rows.
        body = dump_json({"signature_name": signature.name, "inputs": with_json_tensors(inputs)})
        return Exchange(Post(f"{self._path}:predict", body), partial(_outputs, signature))


def examples_exchange(
    path: str, task: str, record: Record, options: RequestOptions
) -> Exchange[Body]:
    """The features are the record's object, or its several fields."""
    fields = {key: field_of(record, key) for key in options.inputs_key}
    first = fields[options.inputs_key[0]]
    example = first if len(fields) == 1 and isinstance(first, dict) else fields
    if record.is_untyped:
        raise InvalidRequest(
            f"A table does not say whether {excerpt(first)} is text, an integer or a float, which "
            "a tf.Example must. Use JSON Lines, Parquet or TFRecord."
        )
    body = json_text({"signature_name": options.signature or "", "examples": [example]})
    return Exchange(Post(f"{path}:{EXAMPLE_TASKS[task]}", body), read_body)


def _signature(name: str, definition: dict[str, Any]) -> Signature:
    inputs, outputs = (definition.get(key, {}).items() for key in ("inputs", "outputs"))
    return Signature(name, tuple(map(_spec, inputs)), tuple(map(_spec, outputs)))


def _spec(entry: tuple[str, dict[str, Any]]) -> TensorSpec:
    name, info = entry
    declared = info.get("tensor_shape", {})
    sizes = (int(dim.get("size", 0)) for dim in declared.get("dim", ()))
    shape = None if declared.get("unknown_rank") else tuple(None if n < 0 else n for n in sizes)
    return TensorSpec(name, dtype_called(info.get("dtype", "DT_INVALID")), shape)


def _outputs(signature: Signature, response: httpx.Response) -> Tensors:
    """Its JSON has no dtypes, and no name for an only output. The signature has both."""
    outputs = json.loads(response.content)["outputs"]  # Not orjson, which refuses a bare NaN.
    specs = {spec.name: spec for spec in signature.outputs}
    named = dict.fromkeys(specs, outputs) if len(specs) == 1 else outputs
    return {name: _tensor(value, specs[name]) for name, value in named.items()}


def _tensor(value: object, spec: TensorSpec) -> Tensor:
    tensor = cast_losslessly(tensor_from_json(spec.name, value), spec.name, spec.dtype)
    if tensor.size or spec.shape is None:
        return tensor
    # An empty list hides the axes after it.
    return tensor.reshape(*tensor.shape, *(size or 0 for size in spec.shape[tensor.ndim :]))
