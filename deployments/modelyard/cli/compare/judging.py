"""One record's two answers, by the measures of its task."""

from typing import Any, NamedTuple

from modelyard.cli.compare.sending import Pair
from modelyard.cli.compare.settings import Settings
from modelyard.comparison.answers import compare_failures
from modelyard.comparison.documents import compare_documents
from modelyard.comparison.embeddings import compare_embedding
from modelyard.comparison.outcome import Outcome, mismatch
from modelyard.comparison.scores import (
    compare_entities,
    compare_labels,
    compare_ranking,
    compare_score,
)
from modelyard.comparison.tensors import compare_tensors
from modelyard.comparison.texts import compare_generated
from modelyard.core.errors import ConfigError, excerpt
from modelyard.core.tensors import Tensor, Tensors
from modelyard.replay.multi_model_server import HandlersLabels
from modelyard.replay.tasks import WITH_TARGETS


class Judged(NamedTuple):
    outcome: Outcome
    a: Any = None
    b: Any = None
    """What was compared. None if a side failed."""
    hint: str = ""


def judge(pair: Pair, settings: Settings) -> Judged:
    a, b, tolerances = pair.a.value, pair.b.value, settings.tolerances
    if failure := compare_failures(a, b):
        return Judged(failure)
    if pair.task == "predict":
        a, b = _chosen(a, settings, 0), _chosen(b, settings, 1)
        return Judged(compare_tensors(a, b, tolerances), a, b, _hint(a, b, settings))
    if pair.task == "embed":
        a, b = _vector(a, settings, 0), _vector(b, settings, 1)
        outcome = compare_embedding(a, b, tolerances)
    elif pair.task == "classify":
        if isinstance(a, HandlersLabels) or isinstance(b, HandlersLabels):
            a, b = a[: len(b)], b[: len(a)]
        outcome = compare_labels(a, b, tolerances)
    elif pair.task == "tag":
        outcome = compare_entities(a, b, tolerances)
    elif pair.task in WITH_TARGETS and len(a) == len(b) == 1:
        outcome = compare_score(a[0], b[0], tolerances)
    elif pair.task in WITH_TARGETS:
        outcome = compare_ranking(a, b, tolerances)
    elif pair.task in ("generate", "chat"):
        outcome = compare_generated(a, b)
    elif a.status != b.status:
        outcome = mismatch(f"HTTP status {a.status} became {b.status}")
    else:
        outcome = compare_documents(a.content, b.content, tolerances)
    return Judged(outcome, a, b)


def _chosen(outputs: Tensors, settings: Settings, side: int) -> Tensors:
    """Those that --output-name asks for. A name that the side lacks ends the run."""
    if settings.output_name:
        wanted = {}
        for spelling in settings.output_name:
            in_a, _, in_b = spelling.partition("=")
            name = (in_a, in_b or in_a)[side]
            if name not in outputs:
                raise ConfigError(
                    f"--output-name: {'AB'[side]} has no output {excerpt(name)}. "
                    f"It has {_names(outputs)}."
                )
            wanted[spelling] = outputs[name]
        outputs = wanted
    return {name: one.squeeze() for name, one in outputs.items()} if settings.squeeze else outputs


def _vector(outputs: Tensors, settings: Settings, side: int) -> Tensor:
    """A route for embeddings gives one with no name."""
    tensors = list((outputs if "" in outputs else _chosen(outputs, settings, side)).values())
    if len(tensors) != 1 or tensors[0].dtype.kind in "Oc" or tensors[0].squeeze().ndim > 1:
        shapes = ", ".join(f"{excerpt(name)} {list(one.shape)}" for name, one in outputs.items())
        raise ConfigError(
            f"--task embed needs one vector of numbers, and {'AB'[side]} gives {shapes}. "
            "Choose one with --output-name, or use --task predict."
        )
    return tensors[0].reshape(-1)


def _hint(a: Tensors, b: Tensors, settings: Settings) -> str:
    if a.keys() != b.keys():
        return (
            f"A's outputs are {_names(a)}, and B's are {_names(b)}. If clients do not mind, say "
            "which to compare with --output-name A_NAME=B_NAME."
        )
    pairs = [(a[name], b[name]) for name in a]
    if any(x.shape != y.shape and x.squeeze().shape == y.squeeze().shape for x, y in pairs):
        return "Some shapes differ only in axes of size 1. If clients do not mind, use --squeeze."
    if settings.tolerances.same_dtypes and any(x.dtype != y.dtype for x, y in pairs):
        return "Some dtypes differ. If clients do not mind, use --ignore-dtypes."
    return ""


def _names(outputs: Tensors) -> str:
    return ", ".join(map(excerpt, outputs)) or "none"
