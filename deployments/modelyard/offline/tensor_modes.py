"""`embed` and `predict` on encoders, classifiers and other tensor models."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from modelyard.batching.inputs import find_signature
from modelyard.core.calls import ClassifyCall, EmbedCall, PredictCall
from modelyard.core.contracts import TensorRuntime
from modelyard.core.errors import ConfigError, ModelyardError
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, pack_all, unpack_all
from modelyard.hosting.tensor_model import Plan, TensorModel
from modelyard.offline.attempts import Advance, run_isolating
from modelyard.offline.model import ChosenModel
from modelyard.offline.records import Answer, text_of
from modelyard.offline.settings import Settings
from modelyard.offline.shard import Item
from modelyard.offline.tensor_rows import check_keys, tensors_of

_LABELS_IN_AUX = 5


class TensorModes:
    def __init__(self, runtime: TensorRuntime, settings: Settings, model: ChosenModel) -> None:
        self._runtime = runtime
        self._settings = settings
        self._model = model
        self._signature = self._signature_to_predict()

    def answer(self, items: Sequence[Item], advance: Advance) -> list[Answer]:
        # A batch runner learns from what it has run, and a chunk's answers must not.
        chosen = self._model
        model = TensorModel(chosen.name, chosen.version, chosen.config, self._runtime)
        if self._signature is None:
            run = partial(self._answer_texts, model)
        else:
            run = partial(self._answer_tensors, model, self._signature)
        answers = []
        for start in range(0, len(items), chosen.config.batch_size):
            batch = items[start : start + chosen.config.batch_size]
            answers += run_isolating(run, batch)
            advance(len(batch))
        return answers

    def _signature_to_predict(self) -> Signature | None:
        """None where the records are texts for the model's text interface."""
        settings, name = self._settings, self._model.name
        task = self._runtime.text.task if self._runtime.text else None
        if task == ("embed" if settings.mode == "embed" else "classify") and not settings.signature:
            if len(settings.inputs_key) > 1:
                raise ConfigError(f"Model {name!r} classifies one text; give one inputs_key.")
            return None
        if settings.mode != "predict":
            needed = "an encoder" if settings.mode == "embed" else "a classifier or language model"
            raise ConfigError(f"Mode {settings.mode} needs {needed}, and {name!r} is not one.")
        signature = find_signature(self._runtime.signatures, settings.signature)
        if signature.stateful:
            raise ConfigError(
                f"Signature {signature.name!r} is random or changes the model as it runs, so its "
                "answers would depend on which worker ran them."
            )
        check_keys(settings.inputs_key, signature)
        return signature

    def _answer_texts(self, model: TensorModel, batch: Sequence[Item]) -> list[Answer]:
        settings = self._settings
        texts = tuple(text_of(item.record, settings.inputs_key[0]) for item in batch)
        embedding = settings.mode == "embed"
        top_k = _LABELS_IN_AUX if settings.mode == "predict_with_aux" else 1
        plan = model.plan(
            EmbedCall(texts, settings.truncate)
            if embedding
            else ClassifyCall(texts, settings.truncate, top_k)
        )
        if len(batch) > 1 and not (
            self._model.config.batching and plan.runner.output_layout(plan.work)
        ):
            return [answer for item in batch for answer in self._answer_texts(model, [item])]
        (result,) = _run([plan])
        if embedding:
            return [{"embedding": vector} for vector in result.vectors.unpack()]
        if settings.mode == "predict":
            return [{"prediction": best[0].label} for best in result.rows()]
        return [
            {"prediction": labels[0], "aux": {"labels": list(labels), "scores": list(scores)}}
            for labels, scores in (zip(*best, strict=True) for best in result.rows())
        ]

    def _answer_tensors(
        self, model: TensorModel, signature: Signature, batch: Sequence[Item]
    ) -> list[Answer]:
        rows = (tensors_of(item.record, self._settings.inputs_key, signature) for item in batch)
        plans = [model.plan(PredictCall(pack_all(row), signature.name)) for row in rows]
        axis = signature.inputs[0].batch_axis
        answers: list[Answer] = []
        for result in _run(plans):
            outputs = {name: _sole_row(t, axis) for name, t in unpack_all(result.outputs).items()}
            answers.append({"prediction": outputs if len(outputs) > 1 else outputs.popitem()[1]})
        return answers


def _run(plans: Sequence[Plan]) -> list[Any]:
    results = []
    for plan, outcome in zip(plans, plans[0].runner.run([p.work for p in plans]), strict=True):
        if isinstance(outcome, ModelyardError):
            raise outcome
        results.append(plan.finish(outcome))
    return results


def _sole_row(output: Tensor, batch_axis: int) -> Tensor:
    axes = [axis for axis in (batch_axis, 0) if output.shape[axis : axis + 1] == (1,)]
    return output.squeeze(axes[0]) if axes else output
