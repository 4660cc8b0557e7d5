"""Checking the arguments that every protocol shares, before anything is queued."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from modelyard.config.schema import Limits
from modelyard.core.calls import SOLE_INPUT, PredictCall
from modelyard.core.errors import InvalidRequest, TooLarge, excerpt
from modelyard.core.generation import Conversation, Prompt
from modelyard.core.tensors import PackedTensor, Tensor, string_tensor
from modelyard.core.versions import version_choice


def check_rows(field: str, rows: int, limits: Limits) -> None:
    if rows > limits.max_rows:
        raise TooLarge(
            f"{field}: {rows:,} rows are more than the {limits.max_rows:,} that a request may "
            "have. Send fewer, or raise limits.max_rows."
        )


def as_flag(field: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidRequest(f"{field}: should be true or false, got {excerpt(value)}")
    return value


def as_count(field: str, value: object) -> int:
    if type(value) is not int or value < 1:
        raise InvalidRequest(f"{field}: should be an integer above 0, got {excerpt(value)}")
    return value


def as_optional_count(field: str, value: object) -> int | None:
    return None if value is None else as_count(field, value)


def as_text(field: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidRequest(f"{field}: should be a string, got {excerpt(value)}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequest(f"{field}: character {error.start} is a lone surrogate") from None
    return str(value)


def as_texts(field: str, value: object, limits: Limits) -> tuple[str, ...]:
    """One string counts as a list of one."""
    if isinstance(value, str):
        return (as_text(field, value),)
    items = _as_items(field, value, "a string or a list of strings", limits)
    return tuple(as_text(f"{field}.{index}", item) for index, item in enumerate(items))


def as_prompts(value: object, limits: Limits) -> list[Prompt]:
    """OpenAI's four forms: text, token ids, or a list of either. Or a conversation."""
    if isinstance(value, Conversation):
        return [value]
    if isinstance(value, str):
        return [as_text("prompt", value)]
    items = _as_items("prompt", value, "text, token ids, or a list of either", limits)
    if type(items[0]) is int:
        return [_as_prompt("prompt", items)]
    return [_as_prompt(f"prompt.{index}", item) for index, item in enumerate(items)]


def as_predict_call(
    inputs: object, signature: object = None, version: object = None
) -> PredictCall:
    """`inputs` is anything that NumPy takes as an array, or a mapping of those by name."""
    if not isinstance(version, int | str | None):
        raise InvalidRequest(f"version: should be a number or a label, got {excerpt(version)}")
    named = inputs if isinstance(inputs, Mapping) else {SOLE_INPUT: inputs}
    return PredictCall(
        {str(name): PackedTensor.pack(_as_tensor(name, item)) for name, item in named.items()},
        None if signature is None else as_text("signature", signature),
        version=version_choice(version) if isinstance(version, str) else version,
    )


def _as_items(field: str, value: object, expected: str, limits: Limits) -> list[Any]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | tuple) or not value:
        raise InvalidRequest(f"{field}: should be {expected}, and not empty, got {excerpt(value)}")
    check_rows(field, len(value), limits)
    return list(value)


def _as_prompt(field: str, value: object) -> Prompt:
    if isinstance(value, list | tuple):
        if not all(type(token) is int for token in value):
            raise InvalidRequest(f"{field}: token ids should be integers, got {excerpt(value)}")
        return tuple(value)
    return as_text(field, value)


def _as_tensor(name: object, value: Any) -> Tensor:
    field = f"inputs[{excerpt(name)}]" if name else "inputs"
    try:
        array = np.asarray(value)
    except ValueError:
        raise InvalidRequest(f"{field}: its rows differ in length") from None
    if array.dtype.kind in "biufc" or array.dtype.name == "bfloat16":
        # A packed tensor's dtype has no byte order.
        return array if array.dtype.isnative else array.astype(array.dtype.name)
    # Again as objects: NumPy turns numbers among strings into text, and drops trailing zero bytes.
    items = np.asarray(value, dtype=object).flat
    strings = (item if isinstance(item, bytes) else as_text(field, item) for item in items)
    return string_tensor(strings).reshape(array.shape)
