"""A handler as a tensor model: HTTP requests for its own clients, and rows of bodies for others."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from modelyard.core.cache import cache_folder
from modelyard.core.calls import BODY
from modelyard.core.contracts import LoadOptions, TensorRuntime
from modelyard.core.errors import InferenceFailed, InvalidRequest, LoadError
from modelyard.core.signatures import DEFAULT_SIGNATURE, HANDLER_SIGNATURE, Signature, TensorSpec
from modelyard.core.tensors import STRING, Tensor, Tensors, string_tensor
from modelyard.runtimes.isolation.child_process import ChildProcess, StartStep
from modelyard.runtimes.model_archive import chosen_handler, manifest_model
from modelyard.runtimes.mxnet.native.child import mxnet_launch
from modelyard.runtimes.mxnet.native.environment import find_interpreter

TOOLKITS = (
    "multi-model-server==1.1.11",
    "sagemaker-inference==1.6.1",  # Later ones pass `model_fn` an argument that breaks MXNet's.
    "sagemaker-mxnet-inference==1.5.5",
)
"""Handlers import them, and their loaders are used. No server is started."""

_BODIES = Signature(
    DEFAULT_SIGNATURE,
    (TensorSpec(BODY, STRING, (None,)),),
    (TensorSpec("answer", STRING, (None,)),),
    rowwise=False,
)
# Stateful, so that a request runs at most once, as it did on its former server.
_REQUESTS = Signature(
    HANDLER_SIGNATURE,
    (TensorSpec("parts", STRING, (1, None, 3)), TensorSpec("headers", STRING, (1, None, 2))),
    (
        TensorSpec("status", "int32", (1,)),
        TensorSpec("headers", STRING, (1, None, 2)),
        TensorSpec("body", STRING, (1,)),
    ),
    stateful=True,
)


class HandlerRuntime:
    text = None
    is_proven = True
    """By its own initialisation. A made-up request could change a handler's later answers."""

    def __init__(self, process: ChildProcess) -> None:
        self._process = process
        self.device: str = process.description["device"]

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return {signature.name: signature for signature in (_BODIES, _REQUESTS)}

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        if signature == DEFAULT_SIGNATURE:
            bodies = inputs[BODY]
            return {"answer": string_tensor(map(self._answer, bodies.flat)).reshape(bodies.shape)}
        parts, headers = inputs["parts"], inputs["headers"]
        if [(*t.shape[:1], *t.shape[2:]) for t in (parts, headers)] != [(1, 3), (1, 2)]:
            raise InvalidRequest("The inputs do not have the declared shapes.")
        status, headers, body = self._invoke(parts[0], headers[0])
        return {"status": np.array([status], np.int32), "headers": headers[None], "body": body}

    def check_health(self) -> None:
        self._process.check_health()

    def close(self) -> None:
        self._process.close()

    def _invoke(self, parts: Tensor, headers: Tensor) -> tuple[int, Tensor, Tensor]:
        try:
            answer, (headers, body) = self._process.call({"action": "invoke"}, [parts, headers])
        except InferenceFailed as error:
            raise InferenceFailed(f"Prediction failed: {error}") from None
        return answer["status"], headers, body

    def _answer(self, body: bytes) -> bytes:
        media_type = _media_type(body)
        parts = string_tensor([BODY, media_type, body])[None]
        status, _, (answer,) = self._invoke(
            parts, string_tensor(["content-type", media_type])[None]
        )
        if status >= 300:
            words = answer.decode(errors="replace")[:400]
            kind = InvalidRequest if status in range(400, 500) else InferenceFailed
            raise kind(f"The handler answered {status}: {words}")
        return bytes(answer)


def load_handler(path: Path, options: LoadOptions) -> TensorRuntime:
    folder = (path if path.is_dir() else path.parent).absolute()
    handler = chosen_handler(folder, options.handler)
    if options.epoch is not None:
        raise LoadError("A handler loads its own weights, so `epoch` has no effect", "Remove it.")
    python = find_interpreter(options, (*TOOLKITS, *options.requirements))
    if options.requirements and not python.is_relative_to(cache_folder("environments")):
        options.warn("`requirements` were not installed, because the environment is prebuilt.")
    options.progress("loading the handler")
    message = {
        "action": "load",
        "folder": str(folder),
        "name": manifest_model(folder).get("modelName") or "model",
        "server": handler.server,
        "module": handler.module,
        "function": handler.function,
        "file": handler.file and str(handler.file),
        "gpu": options.gpu,
        "stamps": _stamps(folder),
    }
    step = StartStep(message, f"The handler {handler} failed to load", _remedy(folder))
    launch = mxnet_launch(python, Path(__file__).with_name("worker.py"), step, options.threads)
    # Its prints go to the replica's log.
    launch = replace(launch, stdout=None, flags=("-I", "-u"), call_seconds=options.call_seconds)
    return HandlerRuntime(ChildProcess(launch))


def _remedy(folder: Path) -> str:
    listed = any((folder / name).exists() for name in ("requirements.txt", "code/requirements.txt"))
    return (
        "The replica's log has the traceback. List the packages that it imports in `requirements`"
        f"{', since requirements.txt is not read' if listed else ''}. "
        f"A prebuilt environment must have them, and {', '.join(TOOLKITS)}."
    )


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    """A restarted process must not serve other files than the first one did."""
    stamps = {}
    for file in (*folder.glob("[!.]*"), *folder.glob("[!._]*/[!.]*")):
        with suppress(OSError):
            if file.is_file():
                stamps[str(file)] = file.stat().st_size, file.stat().st_mtime_ns
    return stamps


def _media_type(body: bytes) -> str:
    """Other protocols give a string no type."""
    if body.startswith(b"\x93NUMPY"):
        return "application/x-npy"
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(body), list | dict):
            return "application/json"
    return "application/octet-stream"
