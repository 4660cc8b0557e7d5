"""Keeps released names importable after their code has moved."""

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar, cast

# Under `modelyard`: an old module or package, and its new place. The longest match counts.
_MOVED = {
    "batching.trial": "batching.batch_probe",
    "gateway.courier": "gateway.coalescer",
    "gateway.large_work": "released.large_work",
    "runtimes.bert": "checkpoints.bert",
    "runtimes.bert.encoder": "released.bert.encoder",
    "runtimes.bert.int8_encoder": "released.bert.int8_encoder",
    "runtimes.bert.model": "released.bert.model",
    "runtimes.bert.packing": "backends.xla.packing",
    "runtimes.bert.runtime": "runtimes.transformer.bert",
    "runtimes.bert.weights": "released.bert.weights",
    "runtimes.gpt2": "released.gpt2",
    "runtimes.gpt2.runtime": "runtimes.transformer.gpt2",
    "runtimes.int8": "backends.int8",
    "runtimes.int8.layers": "released.int8_layers",
    "runtimes.jax_common": "backends.xla",
    "runtimes.jax_common.attention": "released.attention",
    "runtimes.jax_common.checkpoint": "checkpoints.safetensors_files",
    "runtimes.jax_common.decoder": "released.decoder",
    "runtimes.jax_common.jax_layers": "released.jax_layers",
    "runtimes.jax_common.layers": "backends.xla.arithmetic",
    "runtimes.jax_common.programs": "released.programs",
    "runtimes.jax_common.tokenizer": "checkpoints.tokenizer",
    "runtimes.mxnet.child": "runtimes.mxnet.native.child",
    "runtimes.mxnet.cuda": "runtimes.mxnet.native.cuda",
    "runtimes.mxnet.environment": "runtimes.mxnet.native.environment",
    "runtimes.mxnet.runtime": "runtimes.mxnet.native.runtime",
    "runtimes.mxnet.wire": "runtimes.mxnet.native.wire",
    "runtimes.mxnet.worker": "runtimes.mxnet.native.worker",
    "runtimes.mxnet_jax": "runtimes.mxnet.xla",
    "runtimes.sample_texts": "backends.sample_texts",
    "runtimes.t5": "released.t5",
    "runtimes.t5.config": "checkpoints.t5.config",
    "runtimes.t5.runtime": "runtimes.transformer.t5",
    "runtimes.t5.t5x_format": "checkpoints.t5.t5x_format",
    "runtimes.t5.t5x_names": "checkpoints.t5.t5x_names",
    "runtimes.t5.tokenizer": "checkpoints.t5.tokenizer",
    "serve.board": "serve.replica_store",
    "serve.inbox": "serve.output_queue",
    "serve.metrics_board": "serve.metrics_store",
    "serve.status_board": "serve.status_store",
}

Function = TypeVar("Function", bound=Callable[..., Any])


class MovedModules(MetaPathFinder, Loader):
    """An old module's name gives the very module that has its code now."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, inner = name.partition(".")
        old = inner if package == "modelyard" else ""
        while old and old not in _MOVED:
            old = old.rpartition(".")[0]
        if not old:
            return None
        return ModuleSpec(name, self, origin=f"modelyard.{_MOVED[old]}{inner.removeprefix(old)}")

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        moved = importlib.import_module(module.__spec__.origin)
        if not hasattr(moved, "__path__"):
            sys.modules[module.__name__] = moved
            return
        # A package stays apart, since its modules may have gone to several places.
        for name, value in vars(moved).items():
            if not name.startswith("__") and not isinstance(value, ModuleType):
                setattr(module, name, value)
        module.__path__ = []


def formerly(**new_names: str) -> Callable[[Function], Function]:
    """Lets a function take its keyword arguments by their released names too."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def translated(*arguments: Any, **options: Any) -> Any:
            return function(*arguments, **{new_names.get(k, k): v for k, v in options.items()})

        translated.__dict__["former_names"] = new_names
        return cast(Function, translated)

    return decorate
