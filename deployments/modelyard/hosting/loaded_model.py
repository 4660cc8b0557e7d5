"""One loaded version of a model, with the kinds of call that it can take."""

from typing import Any

from modelyard.batching.inputs import default_signature
from modelyard.config.schema import ModelConfig
from modelyard.core.calls import Description
from modelyard.core.contracts import LanguageRuntime
from modelyard.core.errors import InvalidRequest
from modelyard.hosting.first_request import prove_language, prove_tensors
from modelyard.hosting.host import Traits
from modelyard.hosting.tensor_model import TensorModel


class LoadedModel:
    """It takes tensors, or generates text, or, as a GPT-2 exported to TFLite does, both."""

    def __init__(self, name: str, config: ModelConfig, version: int, runtime: Any) -> None:
        """Raises `LoadError` if the runtime fails a first request."""
        self.name, self.version = name, version
        self._runtime = runtime
        self.metric_labels = (name, str(version))
        takes_tensors = config.runtime.kind == "tensor"
        self._signatures = dict(runtime.signatures) if takes_tensors else {}
        self._tensor = TensorModel(name, version, config, runtime) if takes_tensors else None
        self._language: LanguageRuntime[Any, Any] | None = (
            getattr(runtime, "language", None) if takes_tensors else runtime
        )
        self._unproven = (
            prove_tensors(runtime) if self._language is None else prove_language(self._language)
        )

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

    def describe(self, served_versions: list[int]) -> Description:
        default = default_signature(self._signatures)
        return Description(self.version, served_versions, self._tasks(), self._signatures, default)

    def traits(self) -> Traits:
        signatures = (f"run the signature {name}" for name in self._signatures)
        has_answered = self._tensor is not None and self._tensor.runner.has_answered
        warnings = [self._unproven] if self._unproven and not has_answered else []
        warnings += self._tensor.runner.warnings if self._tensor else []
        return Traits((*self._tasks(), *signatures), warnings)

    def check_health(self) -> None:
        """A tensor runtime has this method only if it can stop working."""
        checked = self._runtime if self._language is None else self._language
        if hasattr(checked, "check_health"):
            checked.check_health()

    def _tasks(self) -> list[str]:
        tasks = [] if self._tensor is None else [*self._tensor.text_tasks, "predict"]
        tasks += [] if self._language is None else ["generate", "score"]
        return tasks + (["chat"] if getattr(self._language, "chat", None) else [])
