"""The `tf.Example` message, in a descriptor pool where it cannot clash with TensorFlow's own."""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError


def parse_example(data: bytes) -> dict[str, Any]:
    """The features by name. Raises `DecodeError` for any other message."""
    example = _Example.FromString(data)
    if example.HasField("feature_lists"):
        raise DecodeError("a tf.SequenceExample")
    # Sorted, since writers put a map's entries in any order.
    entries = sorted(example.features.entries, key=lambda entry: entry.key)
    return {entry.key: _value(entry.feature) for entry in entries}


def _value(feature: Any) -> Any:
    values = feature.bytes.values[:] or feature.floats.values[:] or feature.integers.values[:]
    if values and isinstance(values[0], bytes):
        try:
            values = [value.decode() for value in values]
        except UnicodeDecodeError:
            return values[0] if len(values) == 1 else values
    return values[0] if len(values) == 1 else values


def _define_example() -> Any:
    file = FileDescriptorProto(name="example.proto", syntax="proto3")

    def define(name: str, label: Field.Label.ValueType, **fields: Any) -> None:
        """Fields are numbered in order. Only numbers and types matter on the wire."""
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), 1):
            field = message.field.add(name=field_name, number=number, label=label)
            if isinstance(kind, str):
                field.type, field.type_name = Field.TYPE_MESSAGE, kind
            else:
                field.type = kind

    one, many = Field.LABEL_OPTIONAL, Field.LABEL_REPEATED
    define("Bytes", many, values=Field.TYPE_BYTES)
    define("Floats", many, values=Field.TYPE_FLOAT)
    define("Integers", many, values=Field.TYPE_INT64)
    define("Feature", one, bytes="Bytes", floats="Floats", integers="Integers")
    define("Entry", one, key=Field.TYPE_STRING, feature="Feature")
    define("Features", many, entries="Entry")
    define("Example", one, features="Features", feature_lists="Bytes")
    described = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(described.message_types_by_name["Example"])


_Example = _define_example()
