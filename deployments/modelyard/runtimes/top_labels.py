"""Names the best scores of a classifier that has labels but takes tensors, such as images."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from modelyard.core.contracts import TensorRuntime
from modelyard.core.errors import InferenceFailed
from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature, TensorSpec
from modelyard.core.signatures import LABELS_SIGNATURE as LABELS_SIGNATURE
from modelyard.core.tensors import STRING, Tensor, Tensors, string_tensor
from modelyard.runtimes.text_files import read_json
from modelyard.runtimes.text_form import LABEL_FILES, read_labels

_KEPT = 5  # As multi-model-server's image services answer.


class TopLabels:
    """A `TensorRuntime` around another that has one output, with one more signature."""

    text = None

    def __init__(
        self,
        model: TensorRuntime,
        labels: Sequence[str],
        activation: Callable[[Tensor], Tensor] = np.asarray,
    ) -> None:
        self._model, self._labels, self._activation = model, string_tensor(labels), activation
        graph, shape = model.signatures[DEFAULT_SIGNATURE], (None, min(_KEPT, len(labels)))
        outputs = (TensorSpec("labels", STRING, shape), TensorSpec("scores", "float32", shape))
        self._signature = replace(graph, name=LABELS_SIGNATURE, outputs=outputs)

    @property
    def device(self) -> str:
        return self._model.device

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return {**self._model.signatures, LABELS_SIGNATURE: self._signature}

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        if signature != LABELS_SIGNATURE:
            return self._model.predict(signature, inputs)
        (output,) = self._model.predict(DEFAULT_SIGNATURE, inputs).values()
        scores = output.reshape(len(output), -1).astype(np.float32)
        if scores.shape[1] != len(self._labels):
            raise InferenceFailed(
                f"The model has {len(self._labels)} labels, but {scores.shape[1]} scores a row."
            )
        best = np.argsort(-scores, axis=1, kind="stable")[:, :_KEPT]
        scores = np.take_along_axis(self._activation(scores), best, axis=1)
        return {"labels": self._labels[best], "scores": scores}

    def around(self, model: TensorRuntime) -> "TopLabels":
        """The same labels, for a copy of the model."""
        return TopLabels(model, self._labels.tolist(), self._activation)

    def check_health(self) -> None:
        if check := getattr(self._model, "check_health", None):
            check()

    def close(self) -> None:
        self._model.close()


def with_top_labels(
    model: TensorRuntime, folder: Path, warn: Callable[[str], None]
) -> TensorRuntime:
    """The model as it is, unless the folder has a label for each score of its only output.

    Raises `LoadError` for a file of labels that cannot be read.
    """
    graph = model.signatures.get(DEFAULT_SIGNATURE)
    if graph is None or len(graph.outputs) != 1 or LABELS_SIGNATURE in model.signatures:
        return model
    (output,), activation = graph.outputs, None
    labels = read_labels(folder)
    if not labels and output.name == "logits":
        labels, activation = _checkpoint_labels(folder / "config.json")
    sizes = (output.shape or ())[1:]
    fits = not sizes or math.prod(size or 0 for size in sizes) == len(labels)
    if labels and fits:
        return TopLabels(model, labels, activation or np.asarray)
    if len(sizes) == 1 and (labels or any((folder / name).exists() for name in LABEL_FILES)):
        warn(f"Its scores have no labels: there are {len(labels)} labels for the output {output}.")
    return model


def _checkpoint_labels(path: Path) -> tuple[tuple[str, ...], Callable[[Tensor], Tensor]]:
    """With the function that transformers' pipeline applies to the logits."""
    match read_json(path) if path.is_file() else None:
        case {"id2label": dict(names), **config} if names.keys() == {*map(str, range(len(names)))}:
            several = config.get("problem_type") == "multi_label_classification"
            labels = tuple(str(names[str(index)]) for index in range(len(names)))
            return labels, _sigmoid if several or len(labels) == 1 else _softmax
    return (), np.asarray


def _softmax(logits: Tensor) -> Tensor:
    powers: Tensor = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: Tensor = powers / powers.sum(axis=1, keepdims=True)
    return probabilities


def _sigmoid(logits: Tensor) -> Tensor:
    probabilities: Tensor = np.exp(-np.logaddexp(0, -logits))
    return probabilities
