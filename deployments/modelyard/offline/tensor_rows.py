"""A record as one row of a signature's inputs. The signature says whether a cell is a number."""

import base64
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelyard.batching.inputs import refusal
from modelyard.core.errors import ConfigError, InvalidRequest, excerpt
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import STRING, Tensor, Tensors, string_tensor
from modelyard.offline.inputs import Record
from modelyard.offline.records import field_of

# Narrower than Python's own, which would read 1_000 and digits of other scripts.
_INTEGER = re.compile(r"[+-]?[0-9]{1,400}")
_REAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)")


def check_keys(keys: Sequence[str], signature: Signature) -> None:
    names = [spec.name for spec in signature.inputs]
    if not names or (len(keys) > 1 and len(names) > 1 and sorted(keys) != sorted(names)):
        problem = f"inputs_key should name each of the model's inputs, got {', '.join(keys)}"
        raise ConfigError(str(refusal(problem, signature)))


def tensors_of(record: Record, keys: Sequence[str], signature: Signature) -> Tensors:
    """Several keys are the model's several inputs, or the elements of its only one.

    An image file stays one, as in a request, for the model to decode or refuse.
    """
    specs = {spec.name: spec for spec in signature.inputs}
    fields = {key: field_of(record, key) for key in keys}
    first = fields[keys[0]]
    if len(keys) == 1 and isinstance(first, dict) and first.keys() == specs.keys():
        fields = first
    elif len(specs) == 1:
        fields = {signature.inputs[0].name: list(fields.values()) if len(keys) > 1 else first}
    elif len(keys) == 1:
        raise refusal(f"{keys[0]}: should be an object of the model's inputs", signature)
    return {name: row_of(fields[name], spec) for name, spec in specs.items()}


def row_of(value: Any, spec: TensorSpec) -> Tensor:
    try:
        if spec.dtype != STRING and (file := _file_in(value)) is not None:
            return string_tensor([file])
        items = np.array(value if spec.dtype == STRING else _parsed(value), dtype=object)
        tensor: Tensor = _typed(items.reshape(-1).tolist(), spec).reshape(items.shape)
    except (ValueError, OverflowError, RecursionError) as error:
        raise InvalidRequest(f"{spec.name}: {error}") from None
    row_shape = list(spec.shape or ())
    del row_shape[spec.batch_axis : spec.batch_axis + 1]
    # A cell holds no list of one, and a tf.Example no list of lists.
    known = [size for size in row_shape if size is not None]
    if tensor.ndim < len(row_shape) == len(known) and tensor.size == math.prod(known):
        tensor = tensor.reshape(known)
    elif tensor.ndim == 0 and row_shape == [None]:
        tensor = tensor.reshape(1)
    return np.expand_dims(tensor, min(spec.batch_axis, tensor.ndim))


def _file_in(value: Any) -> str | bytes | None:
    """Bytes, `b64`, or the `bytes` and `path` in which Hugging Face's datasets keep an image."""
    match value:
        case bytes() | {"b64": str()}:
            return _string(value)
        case {"bytes": inner} | [bytes() | {"b64": str()} as inner]:
            return _file_in(inner)
    return None


def _parsed(value: Any) -> Any:
    """With each text read as a number, a truth value or a JSON list."""
    if isinstance(value, list):
        return [_parsed(item) for item in value]
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if _INTEGER.fullmatch(text):
        return int(text)
    if _NOT_FINITE.fullmatch(text) or (_REAL.fullmatch(text) and math.isfinite(float(text))):
        return float(text)
    if text in ("true", "false"):
        return text == "true"
    if text.startswith("["):
        return _parsed(json.loads(value, parse_float=str))
    raise ValueError(f"should be a number such as 1234.5, or a JSON list, got {excerpt(value)}")


def _typed(items: list[Any], spec: TensorSpec) -> Tensor:
    """In the widest dtype of the values' own kind. `conform` narrows it, or refuses."""
    kinds = set(map(type, items))
    if list in kinds:
        raise ValueError("its lists differ in length or depth")
    if spec.dtype == STRING:
        return string_tensor(map(_string, items))
    if kinds == {bool}:
        return np.array(items, bool)
    if strays := [item for item in items if type(item) not in (int, float)]:
        raise ValueError(f"should hold numbers, got {excerpt(strays[0])}")
    if kinds == {int} and min(items) >= -(2**63) and max(items) < 2**63:
        return np.array(items, np.int64)
    if kinds == {int} and min(items) >= 0 and max(items) < 2**64:
        return np.array(items, np.uint64)
    return np.array(items, np.float64)


def _string(item: Any) -> str | bytes:
    if isinstance(item, dict) and item.keys() == {"b64"} and isinstance(item["b64"], str):
        return base64.b64decode(item["b64"], validate=True)
    if not isinstance(item, str | bytes):
        raise ValueError(f"should be text, got {excerpt(item)}")
    return item
