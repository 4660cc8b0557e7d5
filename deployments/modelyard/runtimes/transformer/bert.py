"""`type: bert`: sentence-transformers models, plain encoders, and their task heads."""

from functools import partial
from pathlib import Path
from typing import Protocol

from modelyard.backends.sample_texts import HELD_OUT
from modelyard.backends.xla.device import place
from modelyard.checkpoints.bert.config import EncoderConfig
from modelyard.checkpoints.bert.heads import TaskHead, read_head
from modelyard.checkpoints.bert.modules import Modules, read_modules
from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.checkpoints.bert.unused_parts import review_unused
from modelyard.checkpoints.bert.weights import open_checkpoint, read_model
from modelyard.core.contracts import LoadOptions, TensorRuntime, TextInterface
from modelyard.core.errors import InferenceFailed, LoadError, summarize
from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature, TensorSpec
from modelyard.core.tensors import STRING, Tensor, Tensors
from modelyard.runtimes.transformer.head_tasks import (
    head_interfaces,
    head_outputs,
    head_signature,
    token_specs,
)
from modelyard.runtimes.transformer.sentence_encoder import SentenceEncoder, choose_backend
from modelyard.runtimes.transformer.token_rows import check_tokens, encode_strings

TOKENS_SIGNATURE = "tokens"
_CLASSIFIES = (
    "It is a classifier, and cosines of its vectors do not say how alike two texts are. Use a "
    "sentence encoder, or a cross-encoder with one output."
)


class Embedder(Protocol):
    @property
    def config(self) -> EncoderConfig: ...

    def embed(self, ids: Tensor, lengths: Tensor) -> Tensor: ...

    def logits(self, head: TaskHead, inputs: Tensors) -> Tensor: ...


class BertRuntime:
    def __init__(
        self,
        encoder: Embedder,
        tokenizer: TextTokenizer,
        device: str,
        why_no_similarity: str | None = None,
        head: TaskHead | None = None,
        modules: Modules | None = None,
    ) -> None:
        self._encoder: Embedder | None = encoder
        self._tokenizer, self._head = tokenizer, head
        self._vocabulary = encoder.config.vocabulary
        self.device = device
        heads = head_interfaces(head, tokenizer) if head else ()
        prompts = modules.prompts if modules else {}
        reranker = None
        # With modules.json, its authors meant it to be pooled.
        if head and not head.per_token and not (modules and modules.is_declared):
            reranker = next((one for one in heads if one.task == "rerank"), None)
            why_no_similarity = why_no_similarity or (None if reranker else _CLASSIFIES)
        self.text = TextInterface(
            "embed",
            TOKENS_SIGNATURE,
            "embeddings",
            tokenizer.encode,
            why_no_similarity=why_no_similarity,
            for_similarity=reranker,
            prompts={name: partial(tokenizer.encode, prompt=p) for name, p in prompts.items()},
            heads=heads,
        )
        dimensions = _embed_probes(encoder, tokenizer).shape[1]
        outputs = (TensorSpec("embeddings", "float32", (None, dimensions)),)
        inputs = {
            DEFAULT_SIGNATURE: (TensorSpec("text", STRING, (None,)),),
            TOKENS_SIGNATURE: token_specs(tokenizer),
        }
        self.signatures = {
            name: Signature(name, specs, outputs, rowwise=True) for name, specs in inputs.items()
        }
        if head:
            self.signatures |= {
                one.task: head_signature(one.task, head, tokenizer) for one in heads
            }

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        if self._encoder is None:
            raise InferenceFailed("the model is closed")
        if signature == DEFAULT_SIGNATURE:
            inputs = encode_strings(self._tokenizer.encode, inputs["text"])
        check_tokens(inputs, self._tokenizer.max_tokens, self._vocabulary)
        try:
            if self._head is None or signature in (DEFAULT_SIGNATURE, TOKENS_SIGNATURE):
                return {"embeddings": self._encoder.embed(inputs["input_ids"], inputs["lengths"])}
            logits = self._encoder.logits(self._head, inputs)
        except RuntimeError as error:  # XLA's, such as a device out of memory.
            raise InferenceFailed(summarize(error)) from error
        return head_outputs(signature, self._head, logits, inputs)

    def close(self) -> None:
        self._encoder = None


def load(path: Path, options: LoadOptions) -> TensorRuntime:
    try:
        return _load(path, options)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise LoadError(
            f"A setting in {path} is missing or does not fit the weights ({summarize(error)})",
            "Check the folder's JSON files, or download the model again.",
        ) from error


def _load(path: Path, options: LoadOptions) -> BertRuntime:
    options.progress("reading the weights")
    placement = place(options)
    modules = read_modules(path, options.warn)
    config = EncoderConfig.read(modules.transformer)
    tokenizer = TextTokenizer(modules.transformer, config, modules.prompt, options.warn)
    checkpoint = open_checkpoint(modules.transformer, config)
    weights = read_model(checkpoint, config)
    head = read_head(checkpoint, config, modules, options.warn)
    why_no_similarity = review_unused(checkpoint, modules, options.warn)

    options.progress("compiling")
    on = partial(SentenceEncoder, config, modules)
    encoder = choose_backend(weights, on, tokenizer, placement, options, head)
    return BertRuntime(encoder, tokenizer, placement.description, why_no_similarity, head, modules)


def _embed_probes(encoder: Embedder, tokenizer: TextTokenizer) -> Tensor:
    inputs, _ = tokenizer.encode(HELD_OUT, True)
    return encoder.embed(inputs["input_ids"], inputs["lengths"])
