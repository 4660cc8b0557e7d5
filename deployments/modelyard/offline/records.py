"""The records that a job writes, with t5x's fields."""

from typing import Any

from modelyard.core.errors import InvalidRequest, ModelyardError, excerpt
from modelyard.offline.inputs import Record
from modelyard.offline.inputs.records import fold
from modelyard.offline.settings import Settings

OutputRecord = dict[str, Any]
Answer = dict[str, Any] | ModelyardError
"""The fields that a model adds to a record, or why it could not."""


def output_record(record: Record, answer: Answer, settings: Settings) -> OutputRecord:
    if settings.include_all_inputs:
        inputs = _available_fields(record, settings)
    elif settings.input_fields:
        inputs = chosen_fields(record, settings)
    else:
        inputs = _model_fields(record, settings)
    if isinstance(answer, ModelyardError):
        error = {"file": record.file, "line": record.line, "cause": str(answer)}
        return {"inputs": inputs, "error": error}
    return {"inputs": inputs, **answer}


def chosen_fields(record: Record, settings: Settings) -> dict[str, Any]:
    """Those of `input_fields` that the record has, under the names that were asked for."""
    available = _available_fields(record, settings)
    spellings = {fold(name): name for name in available}
    found = {
        name: name if name in available else spellings.get(fold(name))
        for name in settings.input_fields
    }
    return {name: available[key] for name, key in found.items() if key is not None}


def _available_fields(record: Record, settings: Settings) -> dict[str, Any]:
    return _model_fields(record, settings) | record.fields


def field_of(record: Record, key: str) -> Any:
    if record.error is not None:
        raise InvalidRequest(record.error)
    if record.fields.get(key) is None:
        raise InvalidRequest(f"{key}: is missing")
    return record.fields[key]


def text_of(record: Record, key: str) -> str:
    value = field_of(record, key)
    if not isinstance(value, str | bytes):
        raise InvalidRequest(f"{key}: should be text, got {excerpt(value)}")
    try:
        return (value.encode() if isinstance(value, str) else value).decode()
    except UnicodeError:
        raise InvalidRequest(f"{key}: {excerpt(value)} is not valid UTF-8") from None


def _model_fields(record: Record, settings: Settings) -> dict[str, Any]:
    """Under t5x's names, whatever the file calls them."""
    fields, keys = record.fields, settings.inputs_key
    names = {"inputs_pretokenized": keys[0]} if len(keys) == 1 else {key: key for key in keys}
    names["targets_pretokenized"] = settings.targets_key
    if settings.targets_key not in fields:
        # The readers mend the letter case of required keys only, and targets may be optional.
        wanted = settings.targets_key.casefold()
        spellings = (key for key in fields if key.casefold() == wanted)
        names["targets_pretokenized"] = next(spellings, settings.targets_key)
    return {name: fields[key] for name, key in names.items() if key in fields}
