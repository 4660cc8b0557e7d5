"""Strings that a graph can parse: a tf.Example with the features that it reads, or an image."""

import io
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import tensorflow as tf
from PIL import Image

from modelyard.core.examples import EXAMPLE_TEXT, StringSample
from modelyard.core.signatures import Signature
from modelyard.core.tensors import STRING
from modelyard.runtimes.tensorflow.effects import GraphOps
from modelyard.runtimes.tensorflow.examples import ParsedFeature, parsed_features

_IMAGE_DECODERS = frozenset(("DecodeJpeg", "DecodePng", "DecodeImage", "DecodeAndCropJpeg"))
_IMAGE_SIDE = 32
# Not whole, so that it stays a float in any client's JSON.
_FLOAT = 2.5
_MOST_VALUES = 100_000


def string_samples(
    graph: GraphOps, signature: Signature, ops: frozenset[str]
) -> tuple[StringSample, ...]:
    """The likeliest first. Nothing for a graph that takes its strings as texts."""
    if all(spec.dtype != STRING for spec in signature.inputs):
        return ()
    image = [_image_file()] if ops & _IMAGE_DECODERS else []
    strings = [*image, EXAMPLE_TEXT.encode()]
    if not any(op.startswith("Parse") and "Example" in op for op in ops):
        return tuple(map(StringSample, strings)) if image else ()
    features = {
        feature.key: feature
        for scope in graph.scopes(signature)
        for node in scope.values()
        for feature in parsed_features(node, scope)
    }
    return (*_records([*features.values()], strings), StringSample(b"", {}))


def _records(features: Sequence[ParsedFeature], strings: list[bytes]) -> Iterator[StringSample]:
    counts = {one.key: prod(size for size in one.shape if size >= 0) for one in features}
    if not features or sum(counts.values()) > _MOST_VALUES:
        return
    for string in strings:
        items: dict[tf.DType, Any] = {tf.int64: 1, tf.float32: _FLOAT, tf.string: string}
        values = {one.key: [items[one.dtype]] * counts[one.key] for one in features}
        record = tf.train.Example()
        for one in features:
            getattr(record.features.feature[one.key], one.field).value[:] = values[one.key]
        yield StringSample(record.SerializeToString(deterministic=True), values)


def _image_file() -> bytes:
    """Each of TensorFlow's decoders reads a JPEG."""
    file = io.BytesIO()
    Image.new("RGB", (_IMAGE_SIDE, _IMAGE_SIDE), "grey").save(file, "JPEG")
    return file.getvalue()
