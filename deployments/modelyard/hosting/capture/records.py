"""A call and its answer as records: one a row, under the keys that `modelyard infer` reads."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from modelyard.core.calls import (
    Call,
    ClassifyCall,
    Completions,
    EmbedCall,
    GenerateCall,
    PredictCall,
    RerankCall,
    ScoreCall,
    SimilarityCall,
    TagCall,
    TextCall,
)
from modelyard.core.errors import ModelyardError
from modelyard.core.generation import Conversation, GenerationRequest, Piece
from modelyard.hosting.capture.tensor_records import tensor_records
from modelyard.hosting.exchange import Exchange, similarities
from modelyard.hosting.loaded_model import LoadedModel

Fields = dict[str, Any]

# Named one by one: a request also holds `cache_scope`, which stands for its caller's API key.
_DECODING_OPTIONS = (
    *("seed", "max_tokens", "temperature", "top_p", "top_k", "stop", "presence_penalty"),
    *("frequency_penalty", "repetition_penalty", "logprobs", "echo", "ignore_eos", "num_beams"),
    *("length_penalty", "skip_special_tokens"),
)
_TEXT_OPTIONS = ("truncate", "dimensions", "prompt_name", "top_k", "max_tokens_per_doc")


def records_of(exchange: Exchange) -> tuple[int, Iterator[Fields]]:
    """How many there are, and each one. Those of a call that failed have no `answer`."""
    model, call, answer, _ = exchange
    answer = None if isinstance(answer, ModelyardError) else answer
    if isinstance(call, PredictCall):
        return tensor_records(*model.tensor.resolved(call), answer)
    if isinstance(call, GenerateCall):
        return len(call.requests), _completions(model, call, answer)
    asked = _texts(call)
    if answer is None:
        return len(asked), iter(asked)
    rows = zip(asked, _answers(call, answer), strict=True)
    return len(asked), (row | {"answer": own} for row, own in rows)


def _texts(call: Call) -> list[Fields]:
    if isinstance(call, ScoreCall):
        pairs = zip(call.inputs, call.targets, strict=True)
        return [{"inputs": text, "targets": target, "options": {}} for text, target in pairs]
    assert isinstance(call, TextCall)
    options = {key: value for key in _TEXT_OPTIONS if (value := getattr(call, key, None))}
    if isinstance(call, SimilarityCall):
        call = RerankCall(call.texts[:-1], call.truncate, call.texts[-1])
    if isinstance(call, RerankCall):
        return [{"inputs": call.query, "targets": text, "options": options} for text in call.texts]
    return [{"inputs": text, "options": options} for text in call.texts]


def _answers(call: Call, answer: Any) -> Iterable[Any]:
    """One for each row."""
    match call:
        case SimilarityCall() | RerankCall():
            return similarities(answer)
        case EmbedCall():
            return list(answer.vectors.unpack())
        case ClassifyCall():
            return map(_as_objects, answer.each_row())
        case TagCall():
            return map(_as_objects, answer)
    return [score if math.isfinite(score) else str(score) for score in answer]


def _as_objects(named_tuples: Iterable[Any]) -> list[Fields]:
    return [one._asdict() for one in named_tuples]


def _completions(
    model: LoadedModel, call: GenerateCall, answer: Completions | None
) -> Iterator[Fields]:
    pieces: Iterable[Piece | None] = answer.pieces if answer else repeat(None)
    for request, piece in zip(call.requests, pieces, strict=False):
        record = _prompt(model, request) | {"options": _decoding_options(request)}
        yield record | ({"answer": _completion(piece)} if piece else {})


def _prompt(model: LoadedModel, request: GenerationRequest) -> Fields:
    if not isinstance(prompt := request.prompt, Conversation):
        return {"inputs": prompt}
    written: list[str] = []
    model.language.chat.encode(prompt, written.append)  # type: ignore[attr-defined]
    variables = json.loads(prompt.variables)
    record = {key: variables.pop(key) for key in ("messages", "tools") if key in variables}
    others = {"chat_template_kwargs": variables} if variables else {}
    return {"inputs": written[0], **record, **others}


def _decoding_options(request: GenerationRequest) -> Fields:
    """Those that the caller or the config set, and the seed, which repeats a sampled answer."""
    options = {key: getattr(request, key) for key in _DECODING_OPTIONS if key not in request.unset}
    if request.logit_bias:
        options["logit_bias"] = {str(token): bias for token, bias in request.logit_bias}
    if request.json_schema:
        schema = {"schema": json.loads(request.json_schema)}
        options["response_format"] = {"type": "json_schema", "json_schema": schema}
    return {key: value for key, value in options.items() if value not in (None, ())}


def _completion(piece: Piece) -> Fields:
    found = {"text": piece.text, "finish_reason": piece.finish_reason, "token_ids": piece.token_ids}
    calls = [{"name": call.name, "arguments": call.arguments} for call in piece.tool_calls]
    return found | ({"tool_calls": calls} if calls else {})
