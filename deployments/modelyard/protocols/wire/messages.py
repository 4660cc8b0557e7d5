"""Protocol buffer classes from a table, in a descriptor pool of their own.

The stock TF Serving stubs import TensorFlow, and generated code registers names globally, where
they would clash with a real client's in the same process. Only field numbers and types matter on
the wire.
"""

from collections.abc import Mapping
from types import SimpleNamespace

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)

Fields = Mapping[str, tuple[int, str]]
"""Name -> (number, type). A type is `T`, `repeated T`, or `map T` for a map from strings."""


def define_messages(package: str, messages: Mapping[str, Fields]) -> SimpleNamespace:
    file = FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            _add_field(message, field_name, number, kind)
    described = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    types = described.message_types_by_name
    return SimpleNamespace(**{n: message_factory.GetMessageClass(types[n]) for n in messages})


def _add_field(message: DescriptorProto, name: str, number: int, kind: str) -> None:
    modifier, _, type_name = kind.rpartition(" ")
    if modifier == "map":
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", 1, "string")
        _add_field(entry, "value", 2, type_name)
        type_name = entry.name
    field = message.field.add(name=name, number=number)
    field.label = field.LABEL_REPEATED if modifier else field.LABEL_OPTIONAL
    if type_name.islower():
        field.type = FieldDescriptorProto.Type.Value(f"TYPE_{type_name.upper()}")
    else:
        field.type, field.type_name = field.TYPE_MESSAGE, type_name
