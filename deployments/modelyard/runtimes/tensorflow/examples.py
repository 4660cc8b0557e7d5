"""The features that a graph reads from tf.Examples, and records with lists of other lengths."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from math import prod
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from modelyard.batching.probe_rows import Resize, resize_text
from modelyard.runtimes.tensorflow.effects import Scope, producer

_PARSER = re.compile("Parse.*Example")
# For each type, a Feature's field and an item that is not the usual padding.
_FIELDS = {
    tf.int64: ("int64_list", 1),
    tf.float32: ("float_list", 1.0),
    tf.string: ("bytes_list", b"1"),
}
_TYPE_ATTRIBUTES = ("sparse_types", "Tdense", "ragged_value_types")
_MAX_ITEM_BYTES = 4096


@dataclass(frozen=True)
class ParsedFeature:
    key: str
    dtype: tf.DType
    shape: Sequence[int]
    """It begins with -1 for a list of any length."""

    @property
    def field(self) -> str:
        return _FIELDS[self.dtype][0]


def example_resizers(scopes: Sequence[Scope]) -> list[Resize]:
    """Nothing for a graph that parses no records."""
    parsers = [(n, scope) for scope in scopes for n in scope.values() if _PARSER.match(n.op)]
    if not parsers:
        return []
    features = [f for parser in parsers for f in parsed_features(*parser) if -1 in f.shape[:1]]
    # Strings are resized apart from lists, since a string may be an image and not a text.
    return [partial(_resize_lists, features), _resize_texts]


def parsed_features(node: tf.compat.v1.NodeDef, scope: Scope) -> Iterator[ParsedFeature]:
    def listed(attribute: str) -> Any:
        return node.attr.get(attribute, tf.compat.v1.AttrValue()).list

    if node.op not in ("ParseExample", "ParseExampleV2"):
        return
    sparse, dense, ragged = (listed(name).type for name in _TYPE_ATTRIBUTES)
    dtypes = [*sparse, *dense, *ragged]
    # After the records and their names: a vector of keys for each kind, or in TF1 each key apart.
    key_inputs = node.input[2:][: 3 if node.op == "ParseExampleV2" else len(dtypes)]
    sources = [scope.get(producer(edge)) for edge in key_inputs]
    if not all(source and source.op == "Const" for source in sources):
        return
    keys = [key for s in sources if s for key in tf.make_ndarray(s.attr["value"].tensor).flat]
    dense_shapes = [[dim.size for dim in shape.dim] for shape in listed("dense_shapes").shape]
    shapes = [[-1]] * len(sparse) + dense_shapes + [[-1]] * len(ragged)
    for key, dtype, shape in zip(keys, dtypes, shapes, strict=True):
        yield ParsedFeature(key.decode(errors="replace"), tf.as_dtype(dtype), shape)


def _resize_lists(features: Sequence[ParsedFeature], data: bytes, length: int) -> bytes:
    """Every list gets the same length, since ids and their weights must have."""
    if (record := _parse(data)) is None:
        return data
    for feature in features:
        field, other = _FIELDS[feature.dtype]
        values = getattr(record.context.feature[feature.key], field).value
        small = [v for v in values[:length] if field != "bytes_list" or len(v) < _MAX_ITEM_BYTES]
        values[:] = _repeated([*small, other], length * prod(feature.shape[1:]))
    for steps in record.feature_lists.feature_list.values():
        resized = tf.train.FeatureList(feature=_repeated(steps.feature, length))
        steps.CopyFrom(resized)
    return bytes(record.SerializeToString())


def _resize_texts(data: bytes, length: int) -> bytes:
    if (record := _parse(data)) is None:
        return data
    for feature in record.context.feature.values():
        if texts := feature.bytes_list.value:
            texts[:] = [resize_text(text, length) for text in texts]
    return bytes(record.SerializeToString())


def _parse(data: bytes) -> Any:
    """On the wire, an Example is a SequenceExample that has only a context."""
    try:
        return tf.train.SequenceExample.FromString(data)
    except DecodeError:
        return None


def _repeated(items: Iterable[Any], length: int) -> list[Any]:
    return list(islice(cycle(items), length))
