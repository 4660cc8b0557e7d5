"""Records as texts for an encoder, a classifier, a cross-encoder or a tagger."""

from collections.abc import Sequence
from typing import Any

from modelyard.core.calls import ClassifyCall, EmbedCall, LabelScore, RerankCall, TagCall
from modelyard.core.contracts import TensorRuntime, TextInterface, TextTask, text_interfaces
from modelyard.core.errors import ConfigError, InvalidRequest
from modelyard.hosting.tensor_model import Plan, TensorModel
from modelyard.offline.attempts import run_plans, run_works
from modelyard.offline.records import Answer, text_of
from modelyard.offline.settings import Mode, Settings
from modelyard.offline.shard import Item

_LABELS_IN_AUX = 5
_TASKS: dict[Mode, tuple[TextTask, ...]] = {
    "embed": ("embed",),
    "predict": ("classify", "tag"),
    "predict_with_aux": ("classify",),
    "score": ("rerank",),
}


def interface_for(runtime: TensorRuntime, settings: Settings, name: str) -> TextInterface | None:
    """None where the records are not texts for this model."""
    offered = text_interfaces(runtime.text)
    text = next((offered[task] for task in _TASKS[settings.mode] if task in offered), None)
    if text is None or settings.signature:
        return None
    if len(settings.inputs_key) > 1:
        hint = ", or use mode score with a targets_key" if "rerank" in offered else ""
        raise ConfigError(f"Model {name!r} classifies one text; give one inputs_key{hint}.")
    return text


def check_text_options(model: TensorModel, text: TextInterface, settings: Settings) -> None:
    """An option that the model refuses ends the job, instead of spoiling every record."""
    if text.task == "embed":
        try:
            model.plan(EmbedCall(("a",), True, settings.dimensions, settings.prompt_name))
        except InvalidRequest as error:
            raise ConfigError(str(error)) from None


def answer_texts(
    text: TextInterface, settings: Settings, model: TensorModel, batch: Sequence[Item]
) -> list[Answer]:
    texts = tuple(text_of(item.record, settings.inputs_key[0]) for item in batch)
    truncate = settings.truncate
    match text.task:
        case "embed":
            call = EmbedCall(texts, truncate, settings.dimensions, settings.prompt_name)
            return [{"embedding": vector} for vector in _run(model.plan(call)).vectors.unpack()]
        case "tag":
            found = _run(model.plan(TagCall(texts, truncate)))
            return [{"prediction": [entity._asdict() for entity in row]} for row in found]
        case "rerank":
            plans = [
                model.plan(
                    RerankCall((text_of(item.record, settings.targets_key),), truncate, query)
                )
                for query, item in zip(texts, batch, strict=True)
            ]
            return [{"score": one.scores.unpack().item()} for one in run_plans(plans)]
    has_aux = settings.mode == "predict_with_aux"
    best = _run(model.plan(ClassifyCall(texts, truncate, _LABELS_IN_AUX if has_aux else 1)))
    return [_classified(row, len(text.labels) == 1, has_aux) for row in best.rows()]


def _classified(best: list[LabelScore], is_number: bool, has_aux: bool) -> Answer:
    """With one output, the label is always the same, and the score is the prediction."""
    answer: dict[str, Any] = {"prediction": best[0].score if is_number else best[0].label}
    if has_aux:
        answer["aux"] = {
            "labels": [one.label for one in best],
            "scores": [one.score for one in best],
        }
    return answer


def _run(plan: Plan) -> Any:
    if not plan.text_output or plan.runner.output_layout(plan.work):
        return run_plans([plan])[0]
    return plan.finish(plan.join([run_works(plan.runner, [part])[0] for part in plan.parts()]))
