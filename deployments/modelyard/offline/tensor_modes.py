"""The modes of a tensor model: its records are texts, or rows of a signature's inputs."""

from collections.abc import Callable, Sequence
from functools import partial

from modelyard.batching.inputs import find_signature
from modelyard.core.calls import PredictCall
from modelyard.core.contracts import TensorRuntime
from modelyard.core.errors import ConfigError
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor, pack_all, unpack_all
from modelyard.hosting.tensor_model import TensorModel
from modelyard.offline.attempts import Advance, run_isolating, run_plans
from modelyard.offline.model import ChosenModel
from modelyard.offline.records import Answer
from modelyard.offline.settings import Settings
from modelyard.offline.shard import Item
from modelyard.offline.tensor_rows import check_keys, tensors_of
from modelyard.offline.text_modes import answer_texts, check_text_options, interface_for
from modelyard.offline.undeclared_inputs import undeclared_tensors

_NEEDED = {
    "embed": "an encoder",
    "predict_with_aux": "a classifier or language model",
    "score": "a cross-encoder or language model",
}


class TensorModes:
    def __init__(self, runtime: TensorRuntime, settings: Settings, model: ChosenModel) -> None:
        self._runtime = runtime
        self._settings = settings
        self._model = model
        text = None if model.ignores_head else interface_for(runtime, settings, model.name)
        self._answer_batch: Callable[[TensorModel, Sequence[Item]], list[Answer]]
        if text is None:
            self._answer_batch = partial(self._answer_tensors, self._signature_to_predict())
        else:
            check_text_options(self._new_model(), text, settings)
            self._answer_batch = partial(answer_texts, text, settings)

    def answer(self, items: Sequence[Item], advance: Advance) -> list[Answer]:
        chosen, run = self._model, partial(self._answer_batch, self._new_model())
        answers = []
        for start in range(0, len(items), chosen.config.batch_size):
            batch = items[start : start + chosen.config.batch_size]
            answers += run_isolating(run, batch)
            advance(len(batch))
        return answers

    def _new_model(self) -> TensorModel:
        """A batch runner learns from what it has run, and a chunk's answers must not."""
        chosen = self._model
        return TensorModel(chosen.name, chosen.version, chosen.config, self._runtime)

    def _signature_to_predict(self) -> Signature:
        settings, name = self._settings, self._model.name
        if settings.mode != "predict":
            raise ConfigError(
                f"Mode {settings.mode} needs {_NEEDED[settings.mode]}, and {name!r} is not one."
            )
        signature = find_signature(self._runtime.signatures, settings.signature)
        if signature.stateful:
            raise ConfigError(
                f"Signature {signature.name!r} is random or changes the model as it runs, so its "
                "answers would depend on which worker ran them."
            )
        if not signature.any_inputs:
            check_keys(settings.inputs_key, signature)
        return signature

    def _answer_tensors(
        self, signature: Signature, model: TensorModel, batch: Sequence[Item]
    ) -> list[Answer]:
        read = (
            undeclared_tensors if signature.any_inputs else partial(tensors_of, signature=signature)
        )
        rows = (read(item.record, self._settings.inputs_key) for item in batch)
        plans = [model.plan(PredictCall(pack_all(row), signature.name)) for row in rows]
        axis = signature.inputs[0].batch_axis if signature.inputs else 0
        answers: list[Answer] = []
        for result in run_plans(plans):
            outputs = {name: _sole_row(t, axis) for name, t in unpack_all(result.outputs).items()}
            answers.append({"prediction": outputs if len(outputs) > 1 else outputs.popitem()[1]})
        return answers


def _sole_row(output: Tensor, batch_axis: int) -> Tensor:
    axes = [axis for axis in (batch_axis, 0) if output.shape[axis : axis + 1] == (1,)]
    return output.squeeze(axes[0]) if axes else output
