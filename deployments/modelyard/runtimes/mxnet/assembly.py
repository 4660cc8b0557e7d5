"""All that surrounds an engine: signatures, text, labels and messages, the same for each."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from modelyard.core.contracts import LoadOptions, TensorRuntime
from modelyard.core.errors import InferenceFailed, InvalidRequest, LoadError
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, Tensors
from modelyard.runtimes.changing_files import FileStamps
from modelyard.runtimes.model_archive import suggesting_handler
from modelyard.runtimes.mxnet.checkpoint import Checkpoint, Shape, read_checkpoint
from modelyard.runtimes.mxnet.files import find_checkpoint
from modelyard.runtimes.mxnet.signature import build_signature, with_rows
from modelyard.runtimes.text_classifier import TextClassifier
from modelyard.runtimes.text_form import TEXT_FILES, TextForm, read_labels, read_text_form
from modelyard.runtimes.top_labels import TopLabels


class Engine(Protocol):
    """Runs one checkpoint's graph. Inputs and outputs are in the graph's order."""

    device: str
    output_dtypes: list[str]

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape] | None:
        """None where the inputs would not fit. Nothing is run."""

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Raises `InvalidRequest` for shapes that do not fit."""

    def check_health(self) -> None:
        """Raises `ModelUnavailable` if it can no longer run. Any thread may call it."""

    def close(self) -> None: ...


class GraphRuntime:
    text = None

    def __init__(self, engine: Engine, signature: Signature) -> None:
        self._engine, self._signature = engine, signature

    @property
    def device(self) -> str:
        return self._engine.device

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return {self._signature.name: self._signature}

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        tensors = [inputs[spec.name] for spec in self._signature.inputs]
        # MXNet reads a size of 0, or no sizes at all, as "unknown".
        if any(tensor.size == 0 or tensor.ndim == 0 for tensor in tensors):
            raise self._misfit(inputs, "MXNet takes neither empty tensors nor scalars")
        try:
            outputs = self._engine.run(tensors)
        except InvalidRequest as error:
            raise self._misfit(inputs, str(error)) from error
        return {spec.name: out for spec, out in zip(self._signature.outputs, outputs, strict=True)}

    def check_health(self) -> None:
        self._engine.check_health()

    def close(self) -> None:
        self._engine.close()

    def _misfit(self, inputs: Tensors, reason: str) -> InvalidRequest:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in inputs.items())
        return InvalidRequest(
            f"The input shapes ({shapes}) do not fit {self._signature}. {reason.rstrip('.')}."
        )


def load_checkpoint(
    path: Path,
    options: LoadOptions,
    start: Callable[[Checkpoint, LoadOptions], Engine],
    warm_rows: Sequence[int] = (),
) -> TensorRuntime:
    """Where the input shapes are known, they are run once, and then with each of `warm_rows`."""
    with suggesting_handler(path):
        symbol, params = find_checkpoint(path, options.epoch)
    stamps = FileStamps([symbol, params, *map(symbol.with_name, TEXT_FILES)])
    # The files are read first, so that a mistake in them does not wait for an install.
    checkpoint = read_checkpoint(path, options.epoch)
    form = read_text_form(symbol.parent)
    labels = form.labels if form else read_labels(symbol.parent)
    engine = start(checkpoint, options)
    try:
        stamps.require_unchanged()
        return _assemble(checkpoint, form, labels, engine, options, warm_rows)
    except BaseException as error:
        engine.close()
        if isinstance(error, InferenceFailed | InvalidRequest):
            raise LoadError(
                f"{checkpoint.symbol_path.name} fails on the input shapes declared for it: {error}",
                "Check that the checkpoint runs in MXNet 1.9 on a CPU.",
            ) from error
        raise


def _assemble(
    checkpoint: Checkpoint,
    form: TextForm | None,
    labels: Sequence[str],
    engine: Engine,
    options: LoadOptions,
    warm_rows: Sequence[int],
) -> TensorRuntime:
    required: dict[str, Shape] = {}
    if form is not None:
        tokens, length = checkpoint.inputs[0], form.settings.length
        required[tokens.name] = (length, 0) if tokens.batch_axis else (0, length)
    signature, example = build_signature(
        checkpoint, engine.output_dtypes, engine.output_shapes, required
    )
    if example is not None:
        options.progress("warming up")
        _warm_up(engine, signature, example, warm_rows)
    runtime = GraphRuntime(engine, signature)
    if form is None:
        return TopLabels(runtime, labels) if labels and len(signature.outputs) == 1 else runtime
    return TextClassifier(
        runtime,
        form,
        embedding_rows=checkpoint.table_rows(checkpoint.inputs[0].name),
        probability_outputs=checkpoint.graph.probability_outputs,
        max_batch_size=options.max_batch_size,
    )


def _warm_up(
    engine: Engine, signature: Signature, example: list[Shape], rows: Sequence[int]
) -> None:
    specs = signature.inputs
    # Where other sizes vary too, requests may never come at the example's.
    settled = all(spec.shape and spec.shape.count(None) == 1 for spec in specs)
    others = [with_rows(specs, example, count) for count in rows if settled and signature.bucketed]
    for shapes in [example, *filter(engine.output_shapes, others)]:
        engine.run([np.ones(shape, spec.dtype) for spec, shape in zip(specs, shapes, strict=True)])
