"""One loaded version of a model, with the kinds of call that it can take."""

from typing import Any

from modelyard.batching.inputs import default_signature
from modelyard.config.schema import ModelConfig
from modelyard.core.calls import Description
from modelyard.core.contracts import LanguageRuntime
from modelyard.core.errors import InvalidRequest
from modelyard.hosting.tensor_model import TensorModel


class LoadedModel:
    """It takes tensors, or generates text, or, as a GPT-2 exported to TFLite does, both."""

    def __init__(self, name: str, config: ModelConfig, version: int, runtime: Any) -> None:
        self.name, self.version = name, version
        self.metric_labels = (name, str(version))
        takes_tensors = config.runtime.kind == "tensor"
        self._signatures = dict(runtime.signatures) if takes_tensors else {}
        self._tensor = TensorModel(name, version, config, runtime) if takes_tensors else None
        self._language: LanguageRuntime[Any, Any] | None = (
            getattr(runtime, "language", None) if takes_tensors else runtime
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
        tasks = [] if self._tensor is None else [*self._tensor.text_tasks, "predict"]
        tasks += [] if self._language is None else ["generate", "score"]
        return Description(self.version, served_versions, tasks, self._signatures, default)

    def check_health(self) -> None:
        if self._language is not None:
            self._language.check_health()
