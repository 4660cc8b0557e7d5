"""Tensors as nested JSON lists, with `{"b64": ...}` for binary strings."""

import base64
import json
from typing import Any

import numpy as np
import orjson

from modelyard.core.errors import InvalidRequest, Unsupported, excerpt
from modelyard.core.tensors import Tensor, dtype_name, string_tensor


def is_b64(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"}


def as_bytes(field: str, value: Any) -> bytes:
    """The bytes of a JSON string or `b64` object."""
    try:
        if isinstance(value, str):
            return value.encode()
        if is_b64(value) and isinstance(value["b64"], str):
            # Clients send both alphabets, with and without padding or line breaks.
            text = "".join(value["b64"].split()).rstrip("=")
            return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise InvalidRequest(f"{field}: {excerpt(value)} is not valid text or base64") from None
    raise InvalidRequest(f'{field}: should be a string or {{"b64": ...}}, got {excerpt(value)}')


def tensor_from_json(field: str, value: object) -> Tensor:
    """In the widest dtype of the tokens' own kind: `1` is an integer, and `1.0` is not."""
    if isinstance(value, list) and (kinds := set(map(type, value))) <= {int, float}:
        return _numbers(field, value, kinds)
    try:
        items = np.array(value, dtype=object)
    except ValueError:
        raise InvalidRequest(f"{field}: its lists differ in length or depth") from None
    flat = items.reshape(-1)
    kinds = set(map(type, flat))
    if list in kinds:
        raise InvalidRequest(f"{field}: its lists differ in length or depth")
    if kinds and kinds <= {str, dict}:
        return string_tensor(as_bytes(field, item) for item in flat).reshape(items.shape)
    if kinds == {bool}:
        return items.astype(bool)
    if not kinds <= {int, float}:
        found = ", ".join(sorted("null" if k is type(None) else k.__name__ for k in kinds))
        raise InvalidRequest(f"{field}: should be all numbers, strings or booleans, got {found}")
    return _numbers(field, items, kinds)


def _numbers(field: str, items: list[object] | Tensor, kinds: set[type]) -> Tensor:
    for dtype in (np.int64, np.uint64, np.float64) if kinds == {int} else (np.float64,):
        try:
            return np.array(items, dtype)
        except OverflowError:
            continue
    raise InvalidRequest(f"{field}: holds a number too large for any type")


def tensor_to_json(tensor: Tensor, *, binary: bool = False) -> object:
    """For `dump_json`. Strings are `b64` objects if `binary`, or if they are not UTF-8."""
    if tensor.dtype == object:
        texts = (_string_to_json(item, binary) for item in tensor.reshape(-1))
        return np.fromiter(texts, dtype=object).reshape(tensor.shape).tolist()
    if dtype_name(tensor) == "bfloat16":
        tensor = tensor.astype(np.float32)
    if tensor.dtype.kind not in "biuf":
        raise Unsupported(f"JSON cannot carry a tensor of {tensor.dtype.name}.")
    if tensor.dtype.kind == "f" and np.count_nonzero(np.isfinite(tensor)) < tensor.size:
        # orjson would write null.
        return orjson.Fragment(json.dumps(tensor.tolist(), separators=(",", ":")))
    return np.ascontiguousarray(tensor) if tensor.ndim else tensor[()]


def with_json_tensors(value: object) -> object:
    """For `dump_json`: a tree of lists and dicts that may hold tensors and bytes."""
    if isinstance(value, dict):
        return {str(key): with_json_tensors(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_json_tensors(item) for item in value]
    if isinstance(value, bytes):
        return _string_to_json(value, binary=False)
    return tensor_to_json(value) if isinstance(value, np.ndarray) else value


def _string_to_json(item: bytes, binary: bool) -> object:
    if not binary:
        try:
            return item.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": base64.b64encode(item).decode()}
