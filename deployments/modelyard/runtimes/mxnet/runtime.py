"""`type: mxnet`: a checkpoint, run by real MXNet in a child process."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from modelyard.core.contracts import LoadOptions, TensorRuntime
from modelyard.core.errors import InferenceFailed, InvalidRequest, LoadError
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensors
from modelyard.runtimes.mxnet.checkpoint import Checkpoint, Shape, read_checkpoint
from modelyard.runtimes.mxnet.child import Child
from modelyard.runtimes.mxnet.signature import build_signature
from modelyard.runtimes.text_classifier import TextClassifier
from modelyard.runtimes.text_form import TextForm, read_labels, read_text_form
from modelyard.runtimes.top_labels import TopLabels


class MXNetRuntime:
    text = None

    def __init__(self, child: Child, signature: Signature) -> None:
        self._child, self._signature = child, signature

    @property
    def device(self) -> str:
        return self._child.device

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return {self._signature.name: self._signature}

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        tensors = [inputs[spec.name] for spec in self._signature.inputs]
        # MXNet reads a size of 0, or no sizes at all, as "unknown".
        if any(tensor.size == 0 or tensor.ndim == 0 for tensor in tensors):
            raise self._misfit(inputs, "MXNet takes neither empty tensors nor scalars")
        try:
            outputs = self._child.run(tensors)
        except InvalidRequest as error:
            raise self._misfit(inputs, str(error)) from error
        return {spec.name: out for spec, out in zip(self._signature.outputs, outputs, strict=True)}

    def close(self) -> None:
        self._child.close()

    def _misfit(self, inputs: Tensors, reason: str) -> InvalidRequest:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in inputs.items())
        return InvalidRequest(
            f"The input shapes ({shapes}) do not fit {self._signature}. {reason.rstrip('.')}."
        )


def load(path: Path, options: LoadOptions) -> TensorRuntime:
    # The files are read first, so that a mistake in them does not wait for an install.
    checkpoint = read_checkpoint(path, options.epoch)
    form = read_text_form(checkpoint.symbol_path.parent)
    child = Child(checkpoint, options)
    try:
        return _assemble(checkpoint, form, child, options)
    except BaseException as error:
        child.close()
        if isinstance(error, InferenceFailed | InvalidRequest):
            raise LoadError(
                f"{checkpoint.symbol_path.name} fails on the input shapes declared for it: {error}",
                "Check that the checkpoint runs in MXNet 1.9 on a CPU.",
            ) from error
        raise


def _assemble(
    checkpoint: Checkpoint, form: TextForm | None, child: Child, options: LoadOptions
) -> TensorRuntime:
    required: dict[str, Shape] = {}
    if form is not None:
        tokens, length = checkpoint.inputs[0], form.settings.length
        required[tokens.name] = (length, 0) if tokens.batch_axis else (0, length)
    signature, example = build_signature(
        checkpoint, child.output_dtypes, child.output_shapes, required
    )
    if example is not None:
        options.progress("warming up")
        specs = signature.inputs
        child.run([np.ones(shape, s.dtype) for s, shape in zip(specs, example, strict=True)])
    runtime = MXNetRuntime(child, signature)
    if form is None:
        labels = read_labels(checkpoint.symbol_path.parent)
        return TopLabels(runtime, labels) if labels and len(signature.outputs) == 1 else runtime
    return TextClassifier(
        runtime,
        form,
        embedding_rows=checkpoint.embedding_rows,
        probability_outputs=checkpoint.graph.probability_outputs,
        max_batch_size=options.max_batch_size,
    )
