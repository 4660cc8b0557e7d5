"""What a record asks of a model, whichever server that is on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modelyard.config.chat import is_conversation
from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, Tensors
from modelyard.offline.inputs import Record
from modelyard.offline.records import field_of, text_of
from modelyard.offline.tensor_rows import check_keys, tensors_of
from modelyard.offline.undeclared_inputs import undeclared_tensors

DEFAULT_MAX_TOKENS = 64
# Of a captured request's decoding options, those that do not sample.
_REPLAYED = (
    *("max_tokens", "stop", "ignore_eos", "num_beams", "length_penalty", "logit_bias"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty", "response_format"),
)


@dataclass(frozen=True)
class RequestOptions:
    """None leaves it to a captured record, and then to the model."""

    inputs_key: Sequence[str] = ("inputs",)
    targets_key: str = "targets"
    task: str | None = None
    signature: str | None = None
    truncate: bool | None = None
    max_tokens: int | None = None
    content_type: str | None = None
    rows_of: Signature | None = None
    """A body for `/predictions` is a batch of one row for this. None sends a record as it is."""


def captured(record: Record, field: str) -> Any:
    """None unless a model's `capture` wrote the record. Other files may mean anything by it."""
    return record.fields.get(field) if "capture" in record.fields else None


def option_of(record: Record, options: RequestOptions, name: str) -> Any:
    given = getattr(options, name, None)
    recorded = captured(record, "options")
    return recorded.get(name) if given is None and isinstance(recorded, dict) else given


def tensors_in(record: Record, options: RequestOptions, signature: Signature) -> Tensors:
    """A batch of one row, as `modelyard infer` reads it."""
    if signature.any_inputs:
        return undeclared_tensors(record, options.inputs_key)
    check_keys(options.inputs_key, signature)
    rows = tensors_of(record, options.inputs_key, signature)
    return {spec.name: _fitted(rows[spec.name], spec.shape) for spec in signature.inputs}


def _fitted(batch: Tensor, shape: tuple[int | None, ...] | None) -> Tensor:
    """An input with no axis for rows, as in a Triton model without batching, is the record."""
    is_whole = shape is not None and shape[:1] not in ((None,), (1,))
    return batch[0, ...] if is_whole and batch.shape[1:] == shape else batch


def documents_in(record: Record, options: RequestOptions) -> list[str]:
    """One, or a list of them."""
    documents = field_of(record, options.targets_key)
    if not isinstance(documents, list):
        return [text_of(record, options.targets_key)]
    if not documents or not all(isinstance(one, str) for one in documents):
        raise InvalidRequest(f"{options.targets_key}: should be texts, got {excerpt(documents)}")
    return documents


def prompt_in(record: Record, options: RequestOptions) -> str | list[int]:
    prompt = field_of(record, options.inputs_key[0])
    if isinstance(prompt, list) and prompt and all(type(token) is int for token in prompt):
        return prompt
    return text_of(record, options.inputs_key[0])


def messages_in(record: Record, options: RequestOptions) -> Any:
    """A text is what the user says."""
    given = captured(record, "messages") or field_of(record, options.inputs_key[0])
    if is_conversation(given):
        return given
    return [{"role": "user", "content": text_of(record, options.inputs_key[0])}]


def chat_fields(record: Record) -> dict[str, Any]:
    """What a capture keeps beside the messages, which goes into the prompt too."""
    return {
        key: kept for key in ("tools", "chat_template_kwargs") if (kept := captured(record, key))
    }


def greedy_decoding(record: Record, options: RequestOptions) -> Mapping[str, Any]:
    """Greedy whatever the record or the model's defaults say: two samples of one model differ."""
    given = {name: option_of(record, options, name) for name in _REPLAYED}
    chosen = {name: value for name, value in given.items() if value is not None}
    return {"max_tokens": DEFAULT_MAX_TOKENS, **chosen, "temperature": 0}
