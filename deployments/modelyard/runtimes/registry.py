"""Which module runs each `type` of model. A module is imported only where it is loaded."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from modelyard.core.contracts import LoadOptions


@dataclass(frozen=True)
class RuntimeEntry:
    module: str
    kind: Literal["tensor", "language"]
    framework: Literal["tensorflow", "litert", "jax", "mxnet"]
    default_batch_size: int

    def might(self, operation: str) -> bool:
        """Whether any model of this type could. Only loading shows whether a given one can."""
        if operation in ("generate", "score"):
            return self.kind == "language" or self.framework == "litert"
        return self.kind == "tensor"

    def load(self, path: Path, options: LoadOptions) -> Any:
        """A `TensorRuntime` or a `LanguageRuntime`, as `kind` says."""
        return importlib.import_module(f"modelyard.runtimes.{self.module}").load(path, options)


RUNTIMES = {
    "tensorflow": RuntimeEntry("tensorflow.runtime", "tensor", "tensorflow", 64),
    "tflite": RuntimeEntry("tflite.runtime", "tensor", "litert", 32),
    "mxnet": RuntimeEntry("mxnet.runtime", "tensor", "mxnet", 64),
    "mxnet-jax": RuntimeEntry("mxnet_jax.runtime", "tensor", "jax", 64),
    "bert": RuntimeEntry("bert.runtime", "tensor", "jax", 64),
    "gpt2": RuntimeEntry("gpt2.runtime", "language", "jax", 16),
    "t5": RuntimeEntry("t5.runtime", "language", "jax", 64),
}
