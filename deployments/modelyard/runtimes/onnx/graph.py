"""What ONNX Runtime does not show of a model, such as the files that it names."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from modelyard.core.errors import LoadError, excerpt, summarize
from modelyard.sources.model_files import refuse_lfs_pointer

COPY_AGAIN = "Copy or export the model again."

_RANDOM = ("Random", "Multinomial", "Bernoulli", "Sampling", "BiasDropout", "Bitmask")
_NORMALIZER = "StringNormalizer"


@dataclass(frozen=True)
class Graph:
    file: Path
    external_data: dict[str, Path]
    """By the names that the graph has for them."""
    random_operators: tuple[str, ...]
    ranked: frozenset[str]
    """The inputs and outputs whose number of axes is declared."""
    opsets: dict[str, int]
    producer: str
    changes_case: bool
    """It has a StringNormalizer, as scikit-learn's text vectorisers do."""


def read_graph(file: Path) -> Graph:
    model = _parse(file)
    parts = list(_parts(model))
    locations = {
        entry.value
        for part in parts
        if isinstance(part, onnx.TensorProto)
        for entry in part.external_data
        if entry.key == "location" and part.data_location == part.EXTERNAL
    }
    nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
    switched_off = _false_constants(parts)
    ends = (*model.graph.input, *model.graph.output)
    return Graph(
        file,
        {location: _data_file(file, location) for location in sorted(locations)},
        tuple(sorted({node.op_type for node in nodes if _is_random(node, switched_off)})),
        frozenset(end.name for end in ends if end.type.tensor_type.HasField("shape")),
        {opset.domain or "ai.onnx": opset.version for opset in model.opset_import},
        f"{model.producer_name} {model.producer_version}".strip(),
        any(node.op_type == _NORMALIZER for node in nodes),
    )


def with_built_in_locale(file: Path) -> bytes:
    """StringNormalizer's default is en_US.UTF-8, which most servers and images do not have.

    C.UTF-8 comes with the C library, and has the same upper and lower case.
    """
    model = _parse(file)
    for node in list(_parts(model)):
        if isinstance(node, onnx.NodeProto) and node.op_type == _NORMALIZER:
            locale = next((one for one in node.attribute if one.name == "locale"), None)
            if locale is None:
                node.attribute.append(helper.make_attribute("locale", "C.UTF-8"))
            elif locale.s.startswith((b"en_", b"en-")) or not locale.s:
                locale.s = b"C.UTF-8"
    return bytes(model.SerializeToString())


def _parse(file: Path) -> onnx.ModelProto:
    try:
        refuse_lfs_pointer(file)
        model = onnx.load_model_from_string(file.read_bytes())
    except (OSError, DecodeError) as error:
        cause = f"{file} is truncated or is not an ONNX model ({summarize(error)})"
        raise LoadError(cause, COPY_AGAIN) from error
    if not model.graph.output:
        raise LoadError(f"{file} is empty or is not an ONNX model: it has no outputs", COPY_AGAIN)
    return model


def _parts(message: Message) -> Iterator[Message]:
    """Every message within: tensors hide in attributes, subgraphs, functions and sparse tensors."""
    yield message
    if isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _parts(inner)


def _data_file(graph: Path, location: str) -> Path:
    name = PurePosixPath(location)
    file = graph.parent / name
    # Hugging Face's cache links a graph and its data to one folder of blobs.
    homes = (graph.parent.resolve(), graph.resolve().parent)
    is_plain = not (name.is_absolute() or ".." in name.parts or "\0" in location)
    if not (is_plain and any(map(file.resolve().is_relative_to, homes))):
        raise LoadError(
            f"{graph.name} keeps weights in {excerpt(location)}, outside the model's folder",
            "Save it again with its external data beside it.",
        )
    if not file.is_file():
        raise LoadError(
            f"{graph.name} keeps weights in {excerpt(location)}, which is missing",
            "Put that file beside it. From a URL or a bucket, give a folder or an archive of both.",
        )
    refuse_lfs_pointer(file)
    return file


def _false_constants(parts: list[Message]) -> set[str]:
    values = [(part.name, part) for part in parts if isinstance(part, onnx.TensorProto)]
    for node in (part for part in parts if isinstance(part, onnx.NodeProto)):
        if node.op_type == "Constant":
            values += zip(node.output, (value.t for value in node.attribute), strict=False)
    flags = [(n, t) for n, t in values if t.data_type == t.BOOL and not (t.dims or t.external_data)]
    true = {name for name, tensor in flags if numpy_helper.to_array(tensor)}
    return {name for name, _ in flags} - true  # Subgraphs may use one name for different values.


def _is_random(node: onnx.NodeProto, switched_off: set[str]) -> bool:
    if node.op_type == "Dropout":  # Its third input is `training_mode`.
        return any(name and name not in switched_off for name in node.input[2:])
    return node.op_type.startswith(_RANDOM)
