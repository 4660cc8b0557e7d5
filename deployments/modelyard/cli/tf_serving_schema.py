"""Reads TF Serving's `ModelServerConfig` from protobuf's text format, without TensorFlow."""

import json
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from modelyard.core.errors import ConfigError

# TF Serving 2.21's names and types. Text has no use for its field numbers. A list repeats.
_MESSAGES: dict[str, dict[str, str | list[str]]] = {
    "ModelServerConfig": {"model_config_list": "ModelConfigList", "custom_model_config": "Any"},
    "ModelConfigList": {"config": ["ModelConfig"]},
    "ModelConfig": {
        "name": "string",
        "base_path": "string",
        "model_type": "ModelType",
        "model_platform": "string",
        "model_version_policy": "ServableVersionPolicy",
        "version_labels": ["VersionLabel"],
        "logging_config": "LoggingConfig",
    },
    "VersionLabel": {"key": "string", "value": "int64"},
    "ServableVersionPolicy": {"latest": "Latest", "all": "All", "specific": "Specific"},
    "Latest": {"num_versions": "uint32"},
    "All": {},
    "Specific": {"versions": ["int64"]},
    "LoggingConfig": {
        "log_collector_config": "LogCollectorConfig",
        "sampling_config": "SamplingConfig",
        "custom_logging_config": "Any",
    },
    "LogCollectorConfig": {"type": "string", "filename_prefix": "string"},
    "SamplingConfig": {
        "sampling_rate": "double",
        "attributes": "int32",
        "per_task_sampling_configs": ["PerTaskSamplingConfig"],
    },
    "PerTaskSamplingConfig": {"dc": "string", "task_index": "int32", "sampling_rate": "double"},
    "Any": {"type_url": "string", "value": "bytes"},
}
_ONE_FIELD_OF = ("ModelServerConfig", "ServableVersionPolicy")
MODEL_TYPES = ("MODEL_TYPE_UNSPECIFIED", "TENSORFLOW", "OTHER")


def read_model_server_config(path: Path) -> Any:
    """Raises `ConfigError`, with the line and column of a mistake."""
    try:
        # A byte that is not UTF-8 is harmless in a comment, and is refused in a string.
        encoding = json.detect_encoding(path.read_bytes())
        text = path.read_text(encoding, errors="surrogateescape")
        return text_format.Parse(text, _message_class()())
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path}: is not UTF-8; save it in that encoding") from None
    except text_format.ParseError as error:
        place = f":{error.GetLine()}:{error.GetColumn()}" if error.GetLine() else ""
        problem = str(error).split(" : ", 1)[-1].encode(errors="backslashreplace").decode()
        raise ConfigError(f"{path}{place}: is not a TF Serving model config: {problem}") from None


def _message_class() -> Any:
    file = FileDescriptorProto(name="model_server_config.proto", syntax="proto3")
    enum = file.enum_type.add(name="ModelType")
    for number, name in enumerate(MODEL_TYPES):
        enum.value.add(name=name, number=number)
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if message_name in _ONE_FIELD_OF:
            message.oneof_decl.add(name="choice")
        for number, (name, declared) in enumerate(fields.items(), 1):
            field = message.field.add(name=name, number=number, label=Field.LABEL_OPTIONAL)
            if isinstance(declared, list):
                field.label, declared = Field.LABEL_REPEATED, declared[0]
            if declared.islower():
                field.type = Field.Type.Value(f"TYPE_{declared.upper()}")
            else:
                field.type = Field.TYPE_MESSAGE if declared in _MESSAGES else Field.TYPE_ENUM
                field.type_name = f".{declared}"
            if message.oneof_decl:
                field.oneof_index = 0
    # A pool of its own, so that nothing clashes with the real client's descriptors.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ModelServerConfig"))
