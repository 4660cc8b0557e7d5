"""A request's parts as tensors: JSON, CSV, .npy, or any other bytes as one string."""

import io
import json
import math
import re
from typing import Any

import numpy as np

from modelyard.config.schema import Limits
from modelyard.core.calls import InvokeCall
from modelyard.core.errors import InvalidRequest, excerpt, summarize
from modelyard.core.images import is_image
from modelyard.core.tensors import Tensor, string_tensor
from modelyard.gateway.arguments import as_predict_call
from modelyard.protocols.multi_model_server.parts import (
    NPY_START,
    Part,
    looks_like_json,
    read_parts,
)
from modelyard.protocols.wire.json_tensors import is_b64, tensor_from_json
from modelyard.protocols.wire.json_text import parse_json

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"

_MOST_NAMES = 1000
_NOT_OF_INTEGERS = re.compile(rb'[^-+0-9,"\s]|[0-9]{20}')
_NEAR_INT64S_LIMIT = re.compile(rb"-?9[0-9]{18}")
_NPY_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


def read_invocation(content_type: str, body: bytes, limits: Limits) -> InvokeCall:
    if not body:
        raise InvalidRequest("The body is empty.")
    inputs: dict[str, Tensor] = {}
    shapeless = set()
    for part in read_parts(content_type, body):
        tensors, is_shaped = _tensors_in(part, limits)
        if twice := tensors.keys() & inputs.keys():
            raise InvalidRequest(f"The form has {excerpt(min(twice))} twice. Send it once.")
        inputs |= tensors
        if not is_shaped:
            shapeless.add(part.name)
    return InvokeCall(as_predict_call(inputs).inputs, shapeless=frozenset(shapeless))


def _tensors_in(part: Part, limits: Limits) -> tuple[dict[str, Tensor], bool]:
    name, media_type, data = part
    field = excerpt(name)
    if not is_image(data):
        if media_type == NPY or data.startswith(NPY_START):
            return {name: _from_npy(field, data)}, True
        if media_type == JSON or (not media_type and looks_like_json(data)):
            return _from_json(name, _parsed(data, limits)), True
        if media_type == CSV:
            return {name: _from_csv(field, data)}, False
    return {name: string_tensor([data])}, False


def _parsed(text: bytes, limits: Limits) -> Any:
    try:
        return parse_json(text, limits)
    except InvalidRequest as error:
        try:  # Python's serializer writes NaN and Infinity.
            return json.loads(text)
        except ValueError:
            raise error from None


def _from_json(name: str, value: Any) -> dict[str, Tensor]:
    named = value if isinstance(value, dict) and not is_b64(value) else {name: value}
    if len(named) > _MOST_NAMES:
        raise InvalidRequest(f"The JSON object should have at most {_MOST_NAMES:,} keys.")
    return {key: tensor_from_json(excerpt(key), item) for key, item in named.items()}


def _from_csv(field: str, data: bytes) -> Tensor:
    data = data.removeprefix(b"\xef\xbb\xbf")
    if not data.strip():
        raise InvalidRequest(f"{field}: the CSV has no lines")
    largest = (int(found[0]) for found in _NEAR_INT64S_LIMIT.finditer(data))
    is_whole = not _NOT_OF_INTEGERS.search(data) and all(-(2**63) <= n < 2**63 for n in largest)
    dtype = np.int64 if is_whole else np.float64
    try:
        lines = filter(str.strip, io.StringIO(data.decode(), newline=None))
        return np.loadtxt(lines, dtype, comments=None, delimiter=",", ndmin=2, quotechar='"')
    except ValueError as error:
        cause = str(error).partition("; use `usecols`")[0][:200]
        raise InvalidRequest(
            f"{field}: should be numbers between commas, with no header and no empty cell ({cause})"
        ) from None


def _from_npy(field: str, data: bytes) -> Tensor:
    """Not `np.load`, which allocates whatever the header asks for."""
    file = io.BytesIO(data)
    try:
        shape, by_column, dtype = _NPY_HEADERS[np.lib.format.read_magic(file)](file)
    except Exception as error:  # The header is Python text, and its parser raises many kinds.
        raise InvalidRequest(f"{field}: is not a .npy file ({summarize(error, 100)})") from None
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        came = "pickled objects, which are never loaded" if dtype.hasobject else excerpt(dtype)
        raise InvalidRequest(f"{field}: should hold numbers or strings, got {came}")
    size, found = math.prod(shape) * dtype.itemsize, len(data) - file.tell()
    if size != found:
        raise InvalidRequest(f"{field}: its header promises other than the {found:,} bytes it has")
    try:
        values = np.frombuffer(data, dtype, offset=file.tell())
        if dtype.kind in "SU":
            values = string_tensor(values.tolist())
        return values.reshape(shape, order="F" if by_column else "C")
    except (ValueError, OverflowError, SystemError) as error:
        raise InvalidRequest(f"{field}: is not a .npy file ({summarize(error, 100)})") from None
