"""The child process for a handler: a script in MXNet's environment, where Modelyard is absent.

It stands in for multi-model-server's worker, and leaves loading to that project's own classes.
"""

from __future__ import annotations

import importlib
import json
import logging
import os
import runpy
import sys
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

_RUNTIMES = Path(__file__).resolve().parents[2]
_SAGEMAKER_SERVICE = "sagemaker_mxnet_serving_container.handler_service"
_mxnet_words = runpy.run_path(str(_RUNTIMES / "mxnet" / "native" / "worker.py"))["plain_words"]


class Headers(dict):  # type: ignore[type-arg]
    """Handlers ask for a header as their clients spelt it, which ASGI has forgotten."""

    def __missing__(self, name: str) -> Any:
        if name != name.title():
            return self[name.title()]
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return any(dict.__contains__(self, key) for key in (name, str(name).title()))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class Worker:
    def __init__(
        self,
        folder: str,
        name: str,
        server: str,
        module: str,
        function: str | None,
        file: str | None,
        gpu: bool,
        stamps: dict[str, list[int]],
    ) -> None:
        import mxnet

        for path, stamp in stamps.items():
            if [(status := Path(path).stat()).st_size, status.st_mtime_ns] != stamp:
                raise OSError(f"{Path(path).name} has changed since the model was loaded")
        os.chdir(folder)
        self.is_sagemaker = server == "sagemaker"
        importlib.import_module(_SAGEMAKER_SERVICE if self.is_sagemaker else "mms.model_loader")
        sys.dont_write_bytecode = True  # From here on, since the model's folder is watched.
        is_top_level = file and "." not in module and not file.endswith("__init__.py")
        sys.path[:0] = [*([str(Path(str(file)).parent)] if is_top_level else []), folder]
        gpu_id = 0 if gpu and mxnet.context.num_gpus() else None
        self.device = "cpu" if gpu_id is None else "gpu:0"
        if self.is_sagemaker:
            self.service = load_sagemaker(name, folder, module, gpu_id)
        else:
            entry = f"{module}:{function}" if function else module
            self.service = load_mms(name, folder, entry, gpu_id)

    def invoke(self, parts: Any, headers: Any) -> tuple[int, dict[str, str], bytes]:
        from mms.context import RequestProcessor
        from mms.metrics.metrics_store import MetricsStore
        from mms.service import PredictionException

        data, properties = {}, Headers()
        for name, media_type, value in parts:
            key, kind = name.decode(), media_type.decode()
            try:
                data[key] = bytearray(value) if self.is_sagemaker else decoded(kind, value)
            except (ValueError, RecursionError) as error:
                words = f"{key[:60]!r}: is not valid {kind[:60]} ({error})"
                return refusal(400, "BadRequestException", words)
            properties[key] = {"content-type": kind}
        properties.update((k.decode("latin-1").title(), v.decode("latin-1")) for k, v in headers)
        context = self.service.context
        context.request_ids = {0: properties.get("X-Request-Id") or str(uuid.uuid4())}
        context.request_processor = [RequestProcessor(properties)]
        context.metrics = MetricsStore(context.request_ids, context.model_name)
        try:
            # `Service.predict` would put "Prediction failed" in the place of every message.
            answers = self.service._entry_point([data], context)
        except PredictionException as error:
            return refusal(error.error_code, "InternalServerException", str(error.message))
        if not isinstance(answers, list) or len(answers) != 1:
            raise TypeError("the handler should return a list with one answer for its one request")
        status = context.get_response_status(0)[0] or 200
        return status, context.get_response_headers(0), encoded(answers[0])


def load_mms(name: str, folder: str, entry: str, gpu_id: int | None) -> Any:
    from mms.model_loader import ModelLoaderFactory

    with raising_what_the_loader_logs():
        return ModelLoaderFactory.get_model_loader(folder).load(name, folder, entry, gpu_id, 1)


@contextmanager
def raising_what_the_loader_logs() -> Iterator[None]:
    """It only logs a failure of a class's `initialize`, and goes on to serve that object."""

    def check(record: logging.LogRecord) -> bool:
        if record.module == "model_loader" and record.exc_info and record.exc_info[1]:
            raise record.exc_info[1]
        return True

    logging.root.addFilter(check)
    try:
        yield
    finally:
        logging.root.removeFilter(check)


def load_sagemaker(name: str, folder: str, module: str, gpu_id: int | None) -> Any:
    os.environ["SAGEMAKER_PROGRAM"] = module
    from mms.service import Service
    from sagemaker_inference.transformer import Transformer
    from sagemaker_mxnet_serving_container.handler_service import HandlerService

    def without_traceback(context: Any, error: Any, trace: str) -> list[str]:
        print(trace, file=sys.stderr)
        context.set_response_status(error.status_code)
        return [str(error.message).partition("Stack trace")[0]]

    Transformer.handle_error = staticmethod(without_traceback)
    handler = HandlerService()
    service = Service(name, folder, None, handler.handle, gpu_id, 1)
    handler.initialize(service.context)
    return service


def decoded(media_type: str, value: bytes) -> Any:
    if media_type == "application/json":
        return json.loads(value.decode())
    return value.decode() if media_type.startswith("text") else bytearray(value)


def encoded(answer: Any) -> bytes:
    if isinstance(answer, (bytes, bytearray)):
        return bytes(answer)
    return (answer if isinstance(answer, str) else json.dumps(answer, indent=2)).encode()


def refusal(status: int, kind: str, message: str) -> tuple[int, dict[str, str], bytes]:
    body = {"code": status, "type": kind, "message": message}
    return status, {"content-type": "application/json"}, encoded(body)


def explain(error: BaseException) -> tuple[str, bool]:
    traceback.print_exception(type(error), error, error.__traceback__)
    return f"{type(error).__name__}: {_mxnet_words(error)}", False


def main() -> None:
    logging.basicConfig(level=logging.WARNING)
    worker: Any = None

    def handle(message: dict[str, Any], tensors: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        nonlocal worker
        action = message.pop("action")
        if action == "import":
            return {"version": __import__("mxnet").__version__}, []
        if action == "load":
            worker = Worker(**message)
            return {"device": worker.device}, []
        status, headers, body = worker.invoke(*tensors)
        if not 200 <= int(status) < 600:
            raise ValueError(f"the handler set the status {status}")
        pairs = [str(text).encode() for pair in headers.items() if pair[1] for text in pair]
        tensors = [np.array(pairs, object).reshape(-1, 2), np.array([body], object)]
        return {"status": int(status)}, tensors

    runpy.run_path(str(_RUNTIMES / "isolation" / "wire.py"))["answer_calls"](handle, explain)


if __name__ == "__main__":
    main()
