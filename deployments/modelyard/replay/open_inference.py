"""A model on Triton, or on another server of the Open Inference Protocol."""

import io
import json
import sys
from contextlib import suppress
from typing import Any

import httpx

from modelyard.batching.inputs import cast_losslessly, conform
from modelyard.client.connection import Connection, Post
from modelyard.client.exchanges import Exchange
from modelyard.config.schema import Limits
from modelyard.core.errors import InferenceFailed, NotFound
from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature, TensorSpec
from modelyard.core.tensors import PackedTensor, Tensor, Tensors, dtype_name
from modelyard.offline.inputs import Record
from modelyard.protocols.open_inference.tensors import DeclaredInput, datatype_of, dtype_of, to_raw
from modelyard.protocols.wire.declared_shapes import ShapeBudget
from modelyard.protocols.wire.json_tensors import tensor_from_json, tensor_to_json
from modelyard.protocols.wire.json_text import dump_json
from modelyard.replay.requests import RequestOptions, tensors_in
from modelyard.replay.side import Side, expecting

_JSON_LENGTH = "Inference-Header-Content-Length"
_NO_LIMITS = Limits(max_body_bytes=sys.maxsize, max_rows=sys.maxsize)


class OpenInferenceModel(Side):
    server = "Open Inference Protocol"
    tasks = ("predict",)

    def __init__(
        self, connection: Connection, origin: str, root: str, model: str, version: str | None
    ) -> None:
        """`root` is the path that ends with `/v2`."""
        self.connection, self._version, self._is_binary = connection, version, False
        self._path = f"{root}/models/{model}" + (f"/versions/{version}" if version else "")
        self.name = origin + self._path
        with expecting("a model's metadata"):
            found = connection.get(self._path).json()
            self._signature = Signature(
                DEFAULT_SIGNATURE,
                tuple(map(_spec, found["inputs"])),
                tuple(map(_spec, found["outputs"])),
            )
            with suppress(NotFound):  # A gateway may pass on only the models' routes.
                self._is_binary = "binary_tensor_data" in connection.get(root).json()["extensions"]

    def exchange(self, task: str, record: Record, options: RequestOptions) -> Exchange[Any]:
        inputs = conform(tensors_in(record, options, self._signature), self._signature)
        entries: list[dict[str, Any]] = [
            {"name": name, "datatype": datatype_of(dtype_name(tensor)), "shape": tensor.shape}
            for name, tensor in inputs.items()
        ]
        path = f"{self._path}/infer"
        if not self._is_binary:
            data = [{"data": tensor_to_json(tensor.reshape(-1))} for tensor in inputs.values()]
            body = dump_json({"inputs": list(map(dict.__or__, entries, data))})
            return Exchange(Post(path, body), self._outputs)
        blobs = [to_raw(PackedTensor.pack(tensor)) for tensor in inputs.values()]
        for entry, blob in zip(entries, blobs, strict=True):
            entry["parameters"] = {"binary_data_size": len(blob)}
        header = dump_json({"inputs": entries, "parameters": {"binary_data_output": True}})
        headers = {_JSON_LENGTH: str(len(header)), "Content-Type": "application/octet-stream"}
        return Exchange(Post(path, b"".join([header, *blobs]), headers), self._outputs)

    def _outputs(self, response: httpx.Response) -> Tensors:
        body = io.BytesIO(response.content)
        header = json.loads(body.read(int(response.headers.get(_JSON_LENGTH, -1))))
        asked, answered = self._version or "", header.get("model_version")
        if asked.isdecimal() and answered and int(answered) != int(asked):
            raise InferenceFailed(f"Version {answered} answered, in place of {asked}.")
        return {entry["name"]: _tensor(entry, body) for entry in header["outputs"]}


def _spec(entry: dict[str, Any]) -> TensorSpec:
    shape = tuple(None if size < 0 else size for size in entry["shape"])
    return TensorSpec(entry["name"], dtype_of(entry["datatype"]), shape)


def _tensor(entry: dict[str, Any], body: io.BytesIO) -> Tensor:
    name = entry["name"]
    declared = DeclaredInput(name, entry["datatype"], entry["shape"], ShapeBudget(_NO_LIMITS))
    if "data" not in entry:
        size = (entry.get("parameters") or {}).get("binary_data_size", 0)
        return declared.from_raw(body.read(size)).unpack()
    values = cast_losslessly(tensor_from_json(name, entry["data"]), name, declared.dtype)
    return values.reshape(declared.shape)
