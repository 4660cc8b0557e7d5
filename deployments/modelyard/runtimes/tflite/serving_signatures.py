"""The signatures that TF Serving keeps in a file's metadata, from before TFLite had its own.

They are a FlexBuffer map of serialised `SignatureDef` messages, read here by field number so that
TensorFlow need not be imported.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from flatbuffers import flexbuffers
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

_INPUTS, _OUTPUTS, _METHOD = 1, 2, 3  # of SignatureDef
_KEY, _VALUE = 1, 2  # of a map's entry
_NAME = 1  # of TensorInfo
_METHODS: dict[bytes, Literal["classify", "regress"]] = {
    b"tensorflow/serving/classify": "classify",
    b"tensorflow/serving/regress": "regress",
}


class StoredSignature(NamedTuple):
    inputs: dict[str, str]
    """From the key that clients use to the tensor's name."""
    outputs: dict[str, str]
    method: Literal["predict", "classify", "regress"]


def read(metadata: Mapping[str, bytes]) -> dict[str, StoredSignature]:
    if not (buffer := metadata.get("signature_defs_metadata")):
        return {}
    stored = flexbuffers.GetRoot(buffer).AsMap
    pairs = zip(stored.Keys, stored.Values, strict=True)
    return {key.AsKey: _signature(bytes(value.AsStringBytes)) for key, value in pairs}


def _signature(message: bytes) -> StoredSignature:
    inputs, outputs = (
        {
            _field(entry, _KEY).decode(): _field(_field(entry, _VALUE), _NAME).decode()
            for entry in _repeated(message, side)
        }
        for side in (_INPUTS, _OUTPUTS)
    )
    return StoredSignature(inputs, outputs, _METHODS.get(_field(message, _METHOD), "predict"))


def _repeated(message: bytes, number: int) -> list[bytes]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]


def _field(message: bytes, number: int) -> bytes:
    return next(reversed(_repeated(message, number)), b"")
