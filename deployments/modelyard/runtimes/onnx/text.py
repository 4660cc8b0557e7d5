"""An export with a tokenizer beside it takes text, for the task that it was trained for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from modelyard.backends.sample_texts import HELD_OUT
from modelyard.batching.batch_probe import Undecided, find_output_layout
from modelyard.checkpoints.bert.heads import TaskHead, describe_head
from modelyard.checkpoints.bert.modules import Modules, read_modules
from modelyard.checkpoints.bert.settings import read_json
from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.core.contracts import LoadOptions, TextInterface
from modelyard.core.errors import LoadError, ModelyardError, summarize
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import STRING, Tensor, Tensors
from modelyard.runtimes.onnx.encoder import CPU_PADDING, GPU_PADDING, Encoder, Run
from modelyard.runtimes.onnx.export_settings import ExportLimits, find_purpose, takes_tokens
from modelyard.runtimes.transformer.head_tasks import (
    head_interfaces,
    head_outputs,
    head_signature,
    token_specs,
)
from modelyard.runtimes.transformer.token_rows import check_tokens, encode_strings

TEXT_SIGNATURE = "text"
_EMBED = "embed"
_GUESSED_POOLING = (
    "Nothing beside the graph says how its token vectors are pooled, so embeddings are their mean, "
    "not normalised. Copy modules.json and 1_Pooling/ from the model that it was exported from."
)
_RUNS_SINGLY = (
    "Texts run one at a time: in a batch probe, they did not get the same answers together as "
    "alone. Dynamic quantisation does this, as does a graph without attention_mask."
)


class TextTasks:
    """Either embeddings, or a head's tasks. A head's graph has no vectors to give."""

    def __init__(
        self,
        encoder: Encoder,
        tokenizer: TextTokenizer,
        vocabulary: int,
        modules: Modules,
        head: TaskHead | None,
    ) -> None:
        self._encoder, self._tokenizer, self._vocabulary = encoder, tokenizer, vocabulary
        self._modules, self._head = modules, head
        self._sample = tokenizer.encode([*HELD_OUT[:3], "Why"], True)[0]
        signatures: dict[str, Signature]
        if head:
            *others, last = head_interfaces(head, tokenizer)
            self.interface = replace(last, heads=tuple(others))
            tasks = [one.task for one in (*others, last)]
            signatures = {task: head_signature(task, head, tokenizer) for task in tasks}
            self._for_strings = "tag" if head.per_token else "classify"
        else:
            prompts = {n: partial(tokenizer.encode, prompt=p) for n, p in modules.prompts.items()}
            self.interface = TextInterface(
                "embed", _EMBED, "embeddings", tokenizer.encode, prompts=prompts
            )
            self._width = self._embed(self._sample).shape[1]
            outputs = (TensorSpec("embeddings", "float32", (None, self._width)),)
            signatures = {_EMBED: Signature(_EMBED, token_specs(tokenizer), outputs)}
            self._for_strings = _EMBED
        strings = (TensorSpec("text", STRING, (None,)),)
        signatures[TEXT_SIGNATURE] = replace(
            signatures[self._for_strings], name=TEXT_SIGNATURE, inputs=strings
        )
        self.signatures = {
            name: replace(one, rowwise=True, stateful=encoder.graph.stateful)
            for name, one in signatures.items()
        }

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        if signature == TEXT_SIGNATURE:
            encode = partial(self._tokenizer.encode, prompt="" if self._head else None)
            signature, inputs = self._for_strings, encode_strings(encode, inputs["text"])
        check_tokens(inputs, self._tokenizer.max_tokens, self._vocabulary)
        if self._head is None:
            if not len(inputs["lengths"]):
                return {"embeddings": np.zeros((0, self._width), np.float32)}
            return {"embeddings": self._embed(inputs)}
        none = np.zeros((0, len(self._head.labels)), np.float32)
        logits = np.vstack([none, *self._encoder.outputs(inputs)])
        return head_outputs(signature, self._head, logits, inputs)

    def probe(self, warn: Callable[[str], None]) -> None:
        """The batch runner does not see how rows are regrouped and padded, so it cannot probe."""
        encoder, signature = self._encoder, self.signatures[self._for_strings]
        self._encoder = replace(encoder, most_padding=2**31)
        try:
            run = partial(self.predict, signature.name)
            joins = not signature.stateful and find_output_layout(run, signature, self._sample)
        except Undecided:
            joins = False
        self._encoder = replace(encoder, joins=bool(joins))
        if not (joins or signature.stateful):
            warn(_RUNS_SINGLY)

    def _embed(self, inputs: Tensors) -> Tensor:
        outputs = self._encoder.outputs(inputs)
        if outputs[0].ndim == 1:  # The graph holds the whole chain of modules.
            return np.stack(outputs)
        return self._modules.finish(np.stack([self._modules.pool(own) for own in outputs]))


def read_text_tasks(
    folder: Path, graph: Signature, run: Run, options: LoadOptions
) -> TextTasks | None:
    """None if the model only predicts, with a warning if it looks as if it should take text."""
    if not takes_tokens(graph):
        return None
    try:
        return _read(folder, graph, run, options)
    except (ModelyardError, LookupError, TypeError, ValueError, AttributeError) as error:
        options.warn(f"The model takes tensors, but not text: {summarize(error)}")
        return None


def _read(folder: Path, graph: Signature, run: Run, options: LoadOptions) -> TextTasks | None:
    modules = read_modules(folder, options.warn)
    config = read_json(folder / "config.json", required=False)
    purpose, output = find_purpose(graph, config, modules)
    limits = ExportLimits.read(config, graph)
    tokenizer = TextTokenizer(folder, limits, modules.prompt, options.warn)
    padding = GPU_PADDING if options.gpu else CPU_PADDING
    encoder = Encoder(run, graph, output, limits.padding_id, padding)

    (first,) = encoder.outputs(tokenizer.encode(["a"], True)[0])
    if (first.ndim == 2) != (purpose in ("tokens", "Token")):
        raise LoadError(f"{output} has {first.ndim + 1} axes", "Check config.json's architectures.")
    head = None
    if purpose in ("Sequence", "Token"):
        head = describe_head(config, first.shape[-1], purpose == "Token", modules, options.warn)
        if head is None:
            return None
    elif purpose == "tokens" and not modules.is_declared:
        options.warn(_GUESSED_POOLING)
    tasks = TextTasks(encoder, tokenizer, limits.vocabulary, modules, head)
    tasks.probe(options.warn)
    return tasks
