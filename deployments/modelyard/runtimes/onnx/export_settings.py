"""What a transformers export is for, from its graph's ends and the settings beside it."""

import re
from dataclasses import dataclass
from typing import Any, Literal, Self

from modelyard.checkpoints.bert.modules import Modules
from modelyard.core.errors import LoadError, excerpt
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.runtimes.onnx.encoder import INPUTS, fixed_length

Purpose = Literal["pooled", "tokens", "Sequence", "Token"]
"""The graph gives a text's vector, its tokens' vectors, or the logits of that kind of head."""

POOLED = "sentence_embedding"
_STATES = ("last_hidden_state", "token_embeddings")
_BESIDE_STATES = re.compile(r"pooler_output|(hidden_states|attentions)\b.*")
_CLASSIFIER = re.compile(r"\w+For(Sequence|Token)Classification")
# A head that was only there for pre-training is no part of what the model is for.
_PLAIN_ENCODER = re.compile(r"\w*(Model|ForMaskedLM|ForPreTraining)|")
# These count positions from just after the padding id.
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")
_USUAL_MAX_TOKENS = 512
_EXPORT = "Export it with optimum, for feature extraction or text or token classification."


@dataclass(frozen=True)
class ExportLimits:
    max_tokens: int
    vocabulary: int
    padding_id: int

    @classmethod
    def read(cls, config: dict[str, Any], graph: Signature) -> Self:
        most = _number(config, "max_position_embeddings") or _number(config, "n_positions")
        if most and config.get("model_type") in _OFFSET_POSITIONS:
            most -= 2
        most = fixed_length(graph) or most or _USUAL_MAX_TOKENS
        return cls(most, _number(config, "vocab_size") or 2**31, _number(config, "pad_token_id"))


def _number(config: dict[str, Any], key: str) -> int:
    """0 if it is not set, which some configs write as -1."""
    value = config.get(key) or 0
    if not isinstance(value, int):
        raise LoadError(
            f"config.json has {key} {excerpt(value)}", "Write it as a whole number, without quotes."
        )
    return max(value, 0)


def takes_tokens(graph: Signature) -> bool:
    return any(spec.name == INPUTS[0] for spec in graph.inputs)


def find_purpose(graph: Signature, config: dict[str, Any], modules: Modules) -> tuple[Purpose, str]:
    """With the output to read. Raises `LoadError` where vectors would be a guess."""
    names = [spec.name for spec in graph.inputs]
    if others := [name for name in names if name not in INPUTS]:
        raise LoadError(f"its graph also takes {excerpt(others)}", _EXPORT)
    if fixed_length(graph) and INPUTS[1] not in names:
        raise LoadError("its graph has a fixed length and no attention_mask", _EXPORT)
    outputs = [spec.name for spec in graph.outputs]
    architecture = str((config.get("architectures") or [""])[0])
    is_encoder = modules.is_declared and not modules.scores_pairs
    if (found := _CLASSIFIER.fullmatch(architecture)) and "logits" in outputs and not is_encoder:
        return "Token" if found[1] == "Token" else "Sequence", "logits"
    if modules.scores_pairs or not (is_encoder or _PLAIN_ENCODER.fullmatch(architecture)):
        kind = "cross-encoder" if modules.scores_pairs else excerpt(architecture)
        raise LoadError(f"it is a {kind} that gives {excerpt(outputs)}", _EXPORT)
    if POOLED in outputs:
        return "pooled", POOLED
    states = [spec.name for spec in graph.outputs if _holds_states(spec, config)]
    unknown = [n for n in outputs if n not in states and not _BESIDE_STATES.fullmatch(n)]
    if not states or (unknown and not is_encoder):
        raise LoadError(f"config.json does not say what its output {excerpt(unknown)} is", _EXPORT)
    return "tokens", min(states, key=lambda name: name not in _STATES)


def _holds_states(spec: TensorSpec, config: dict[str, Any]) -> bool:
    width = config.get("hidden_size") or config.get("dim")
    is_as_wide = bool(width and spec.shape and spec.shape[2:] == (width,))
    return spec.name in _STATES or (is_as_wide and not _BESIDE_STATES.fullmatch(spec.name))
