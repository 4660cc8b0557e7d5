"""All that is particular to each `type` of model. It imports no framework."""

import importlib.metadata
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from modelyard.core.contracts import LoadOptions
from modelyard.sources.model_files import KERAS, ONNX, FileFormat

# A package whose presence means that the framework was installed with CUDA.
_CUDA_PACKAGES = {
    "jax": ("jax-cuda12-plugin", "jax-cuda13-plugin"),
    "tensorflow": ("nvidia-cudnn-cu12",),
    "onnxruntime": ("onnxruntime-gpu",),
}
NUMERIC_PACKAGES = {
    "jax": ("jax", "jaxlib", "numba", "tokenizers"),
    "tensorflow": ("tensorflow", "keras", "tf-keras"),
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu", "tokenizers"),
    "litert": ("ai-edge-litert",),
}
"""For each framework, the packages whose versions can change its answers."""


@dataclass(frozen=True)
class RuntimeEntry:
    """A hook is named `module:function`, under `runtimes`, and is imported when it is called."""

    module: str
    kind: Literal["tensor", "language"]
    framework: str
    default_batch_size: int
    _: KW_ONLY
    model_types: tuple[str, ...] = ()
    """The values of `model_type`, in a Hugging Face config.json, that it runs."""
    detect: str | None = None
    """Hook `(path) -> bool`: whether a file or folder is in a format of its own."""
    file_formats: tuple[FileFormat, ...] = ()
    """Those of one file that it reads. From a Hugging Face repository it gets such a file."""
    runs_code: bool = False
    """Its source is a program, which may read files of any format. A pool never detects it."""
    details: str | None = None
    """Hook `(model, warn) -> dict`, for `inspect`: a tensor runtime, or a language model's path."""
    side_files: str | None = None
    """Hook `(file) -> {name: path}`: what else it reads when its source is one file."""
    needless_imports: tuple[str, ...] = ()
    """Its framework imports them as it starts, if it can. A pool does so when they are used."""
    keys: tuple[str, ...] = ()
    """Which of the config keys that only some types have it takes, such as `epoch`."""
    gpu_batch_size: int | None = None
    """In place of `default_batch_size`, on a GPU."""
    refuses_int8: bool = False
    usually_embeds: bool = False
    may_rerank: bool = False
    """Whether a model of this type can be a cross-encoder."""
    example_prompt: str | None = None
    answers_prompt: bool = False
    """An encoder-decoder: its completion is an answer, and does not continue the prompt."""
    platform: str | None = None
    """In the Open Inference Protocol's metadata."""

    @property
    def can_use_gpu(self) -> bool:
        """Decided from what is installed, without importing the framework."""
        packages = _CUDA_PACKAGES.get(self.framework, ())
        return any(next(iter(importlib.metadata.distributions(name=n)), None) for n in packages)

    @property
    def declares_formats(self) -> bool:
        """If not, it may read anything, so no source is refused before it loads."""
        return bool(self.model_types or self.detect) and not self.runs_code

    def takes(self, key: str) -> bool:
        return key in self.keys or (key == "precision" and self.framework == "jax")

    def might(self, operation: str) -> bool:
        """Whether any model of this type could. Only loading shows whether a given one can."""
        if operation == "chat":
            return self.kind == "language"
        if operation in ("generate", "score"):
            return self.kind == "language" or self.framework == "litert"
        return self.kind == "tensor"

    def load(self, path: Path, options: LoadOptions) -> Any:
        """A `TensorRuntime` or a `LanguageRuntime`, as `kind` says."""
        return call_hook(f"{self.module}:load", path, options)


def call_hook(name: str, *arguments: object) -> Any:
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(f"modelyard.runtimes.{module}"), function)(*arguments)


# Detection goes in this order, since a folder may hold several formats. T5X's names are the least
# distinctive, so t5 is late. An export, or a Python file, may lie beside any checkpoint.
# fmt: off
RUNTIMES = {
    "tensorflow": RuntimeEntry(
        "tensorflow.runtime", "tensor", "tensorflow", 64,
        detect="tensorflow.files:is_tensorflow_model", file_formats=(KERAS,),
        side_files="tensorflow.files:files_beside", platform="tensorflow_savedmodel",
        needless_imports=("keras", "jax", "h5py", "scipy"),
    ),
    "gpt2": RuntimeEntry(
        "transformer.gpt2", "language", "jax", 16,
        model_types=("gpt2",), details="transformer.details:gpt2",
        keys=("partitions", "cache_bytes"), gpu_batch_size=256,
    ),
    "llama": RuntimeEntry(
        "transformer.llama", "language", "jax", 16,
        model_types=("llama", "mistral", "qwen2", "qwen3"), details="transformer.details:llama",
        keys=("partitions", "cache_bytes"), gpu_batch_size=256,
    ),
    "bert": RuntimeEntry(
        "transformer.bert", "tensor", "jax", 64,
        model_types=("bert", "distilbert", "mpnet", "roberta", "xlm-roberta"),
        keys=("partitions",), usually_embeds=True, may_rerank=True,
    ),
    "tflite": RuntimeEntry(
        "tflite.runtime", "tensor", "litert", 32,
        detect="tflite.model_file:is_tflite", details="tflite.details:describe",
        side_files="tflite.gpt2_layout:tokenizer_beside",
    ),
    "mxnet": RuntimeEntry(
        "mxnet.native.runtime", "tensor", "mxnet", 64,
        detect="mxnet.files:is_checkpoint", keys=("epoch", "python", "handler"),
        platform="mxnet_mxnet",
    ),
    # It has no use for `python`, but moving a model here should change only its type.
    "mxnet-jax": RuntimeEntry(
        "mxnet.xla.runtime", "tensor", "jax", 64,
        detect="mxnet.files:is_checkpoint", keys=("epoch", "python"), platform="mxnet_mxnet",
        refuses_int8=True,
    ),
    "t5": RuntimeEntry(
        "transformer.t5", "language", "jax", 64,
        model_types=("t5",), detect="transformer.details:is_t5x", details="transformer.details:t5",
        keys=("partitions", "vocabulary", "cache_bytes"), gpu_batch_size=256,
        example_prompt="translate English to German: Hello", answers_prompt=True,
    ),
    "onnx": RuntimeEntry(
        "onnx.runtime", "tensor", "onnxruntime", 32,
        detect="onnx.files:is_onnx", file_formats=(ONNX,), details="onnx.runtime:describe",
        side_files="onnx.files:files_beside", may_rerank=True, platform="onnxruntime_onnx",
    ),
    "python": RuntimeEntry(
        "python.runtime", "tensor", "python", 32,
        detect="python.files:is_python_model", side_files="python.files:code_beside",
        keys=("python", "requirements"), runs_code=True, platform="python",
    ),
}
# fmt: on


def hugging_face_types() -> list[str]:
    return [name for name, entry in RUNTIMES.items() if entry.model_types]
