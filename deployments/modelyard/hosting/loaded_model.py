"""One loaded version of a model, with the kinds of call that it can take."""

import copy
from typing import Any, Self

from modelyard.batching.inputs import default_signature
from modelyard.config.schema import ModelConfig
from modelyard.core.calls import Description
from modelyard.core.contracts import LanguageRuntime
from modelyard.core.errors import InvalidRequest
from modelyard.core.tensors import Tensors
from modelyard.hosting.examples import find_examples
from modelyard.hosting.first_request import prove_language, prove_tensors
from modelyard.hosting.tensor_model import TensorModel
from modelyard.hosting.traits import Traits
from modelyard.hosting.uses import particular_uses


class LoadedModel:
    """It takes tensors, or generates text, or, as a GPT-2 exported to TFLite does, both."""

    def __init__(self, name: str, config: ModelConfig, version: int, runtime: Any) -> None:
        """Raises `LoadError` if the runtime fails a first request."""
        self.name, self.version = name, version
        self._runtime = runtime
        self.metric_labels = (name, str(version))
        self.original: LoadedModel | None = None
        takes_tensors = config.runtime.kind == "tensor"
        self._signatures = dict(runtime.signatures) if takes_tensors else {}
        self._tensor = TensorModel(name, version, config, runtime) if takes_tensors else None
        self._language: LanguageRuntime[Any, Any] | None = (
            getattr(runtime, "language", None) if takes_tensors else runtime
        )
        answered: dict[str, Tensors] = {}
        if self._language is None:
            self._unproven = prove_tensors(runtime, answered)
        else:
            self._unproven = prove_language(self._language)
        self._examples = find_examples(runtime, answered) if takes_tensors else {}
        if answered and self._language is None:
            self._unproven = None

    @property
    def tensor(self) -> TensorModel:
        if self._tensor is None:
            raise InvalidRequest(
                f"Model {self.name!r} is a language model. It can complete and score text."
            )
        return self._tensor

    @property
    def language(self) -> LanguageRuntime[Any, Any]:
        if self._language is None:
            raise InvalidRequest(f"Model {self.name!r} is not a language model. {self.tensor.uses}")
        return self._language

    @property
    def is_stateful(self) -> bool:
        return any(signature.stateful for signature in self._signatures.values())

    def for_copies(self) -> Self:
        """The same model, whose work for a shadow is counted apart from its callers'."""
        view = copy.copy(self)
        view.original = self
        view.metric_labels = (f"shadow:{self.metric_labels[0]}", self.metric_labels[1])
        return view

    def describe(self, served_versions: list[int]) -> Description:
        default = default_signature(self._signatures)
        return Description(
            self.version, served_versions, self._tasks(), self._signatures, default, self._examples
        )

    def traits(self) -> Traits:
        signatures = (f"run the signature {name}" for name in self._signatures)
        has_answered = self._tensor is not None and self._tensor.runner.has_answered
        warnings = [self._unproven] if self._unproven and not has_answered else []
        warnings += self._tensor.runner.warnings if self._tensor else []
        tasks = [*self._tasks(), *(particular_uses(self._runtime) if self._tensor else ())]
        context = getattr(self._language, "context", None)
        return Traits((*self._tasks(), *signatures), warnings, tasks, context, self.is_stateful)

    def check_health(self) -> None:
        """A tensor runtime has this method only if it can stop working."""
        checked = self._runtime if self._language is None else self._language
        if hasattr(checked, "check_health"):
            checked.check_health()

    def _tasks(self) -> list[str]:
        tasks = [] if self._tensor is None else [*self._tensor.text_tasks, "predict"]
        tasks += [] if self._language is None else ["generate", "score"]
        return tasks + (["chat"] if getattr(self._language, "chat", None) else [])
