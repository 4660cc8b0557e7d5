"""What a task head adds to an encoder: a signature and a text interface for each of its tasks."""

from functools import partial

import numpy as np

from modelyard.checkpoints.bert.heads import TaskHead
from modelyard.checkpoints.bert.pairs import PairTokenizer
from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.core.contracts import Encode, TextInterface
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import Tensor, Tensors
from modelyard.models.heads import ACTIVATIONS
from modelyard.runtimes.transformer.entities import find_entities


def token_specs(tokenizer: TextTokenizer) -> tuple[TensorSpec, ...]:
    return (
        TensorSpec("input_ids", "int32", (None, tokenizer.max_tokens)),
        TensorSpec("lengths", "int32", (None,)),
    )


def head_interfaces(head: TaskHead, tokenizer: TextTokenizer) -> tuple[TextInterface, ...]:
    """Each has a signature of its task's name."""
    encode = partial(tokenizer.encode, prompt="")
    if head.per_token:
        find = partial(find_entities, tokenizer, head.labels)
        return (TextInterface("tag", "tag", "scores", encode, head.labels, find_entities=find),)
    classify = TextInterface("classify", "classify", "scores", encode, head.labels)
    if head.pair_activation is None:
        return (classify,)
    pairs = PairTokenizer(tokenizer)

    def pair_with(query: str, max_tokens_per_doc: int | None) -> Encode:
        return partial(pairs.encode, query, max_tokens_per_doc)

    rerank = TextInterface("rerank", "rerank", "scores", pair_with("", None), pair_with=pair_with)
    # Nothing else tells a cross-encoder from a model that gives one text a number.
    return (classify, rerank) if head.activation == "identity" else (rerank, classify)


def head_signature(task: str, head: TaskHead, tokenizer: TextTokenizer) -> Signature:
    inputs = token_specs(tokenizer)
    shape = (None, tokenizer.max_tokens if head.per_token else len(head.labels))
    outputs: tuple[TensorSpec, ...] = (TensorSpec("scores", "float32", shape),)
    if task == "rerank":
        inputs += (TensorSpec("first_lengths", "int32", (None,)),)
    if task == "tag":
        outputs += (TensorSpec("label_ids", "int32", shape),)
    return Signature(task, inputs, outputs, rowwise=True)


def head_outputs(task: str, head: TaskHead, logits: Tensor, inputs: Tensors) -> Tensors:
    """`logits` has a row for each text, or for each token of every text."""
    activation = head.pair_activation if task == "rerank" else head.activation
    scores = ACTIVATIONS[activation or "identity"](logits)
    if task != "tag":
        return {"scores": scores}
    shape = inputs["input_ids"].shape
    is_used = np.arange(shape[1]) < inputs["lengths"][:, None]
    best, label_ids = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
    best[is_used], label_ids[is_used] = scores.max(axis=1), scores.argmax(axis=1)
    return {"scores": best, "label_ids": label_ids}
