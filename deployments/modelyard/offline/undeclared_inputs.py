"""A record as inputs for Python code that declares none, so that only the record has types."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from modelyard.core.calls import SOLE_INPUT
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.signatures import TensorSpec
from modelyard.core.tensors import STRING, Tensor, Tensors
from modelyard.offline.inputs import Record
from modelyard.offline.records import field_of
from modelyard.offline.tensor_rows import row_of


def undeclared_tensors(record: Record, keys: Sequence[str]) -> Tensors:
    """Several keys, or those of one object, name the inputs. A lone value has no name."""
    fields = {key: field_of(record, key) for key in keys}
    first = fields[keys[0]]
    if len(keys) > 1:
        return {name: _row(name, value, record) for name, value in fields.items()}
    if isinstance(first, dict) and first.keys() - {"b64"}:
        return {name: _row(name, value, record) for name, value in first.items()}
    return {SOLE_INPUT: _row(keys[0], first, record)}


def _row(name: str, value: Any, record: Record) -> Tensor:
    numbers, leaf = TensorSpec(name, "float64"), value
    while isinstance(leaf, list) and leaf:
        leaf = leaf[0]
    if not isinstance(leaf, str | bytes | dict):
        return row_of(value, numbers)
    if record.is_untyped and _reads_as(value, numbers):
        raise InvalidRequest(
            f"{name}: a table does not say whether {excerpt(value)} is text or a number. "
            "Declare the code's inputs in MODELYARD, or use JSON Lines or Parquet."
        )
    return row_of(value, replace(numbers, dtype=STRING))


def _reads_as(value: Any, spec: TensorSpec) -> bool:
    with suppress(InvalidRequest):
        row_of(value, spec)
        return True
    return False
