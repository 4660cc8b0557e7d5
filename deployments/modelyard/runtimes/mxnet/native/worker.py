"""The child process: a script that runs in MXNet's environment, where Modelyard is absent.

Its main thread owns the weights and every executor, and answers one message at a time.
"""

from __future__ import annotations

import json
import os
import re
import runpy
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

MAX_EXECUTORS = 16
MAX_BOUND_INPUT_BYTES = 64 * 2**20
"""An executor's buffers grow with its inputs, so fewer large executors are kept."""
# How a graph asks for float16, and for float32 instead. A variable gives MXNet's type flag.
WIDER_ATTRIBUTES = {
    ("dtype", "float16"): "float32",
    ("out_dtype", "float16"): "float32",
    ("__dtype__", "2"): "0",
}


class ShapesDoNotFit(Exception):
    pass


class Model:
    def __init__(
        self, symbol: str, params: str, dtypes: dict[str, str], loss_heads: list[int], gpu: bool
    ) -> None:
        import mxnet

        self.mx = mx = mxnet
        self.context = mx.gpu() if gpu and mx.context.num_gpus() else mx.cpu()
        symbol = with_plain_labels(symbol, loss_heads)
        self.symbol = mx.sym.load_json(symbol)
        self.dtypes = dtypes
        self.arguments = self.symbol.list_arguments()
        self.states = self.symbol.list_auxiliary_states()
        stored = {re.sub("^(arg|aux):", "", k): v for k, v in mx.nd.load(params).items()}
        self.weights = {
            name: (array if array.stype == "default" else array.tostype("default")).as_in_context(
                self.context
            )
            for name, array in stored.items()
            if name in {*self.arguments, *self.states}
        }
        if missing := [name for name in self.states if name not in self.weights]:
            raise ValueError(f"the weights lack {', '.join(missing[:3])}")
        self.argument_types, self.output_types, _ = self.symbol.infer_type(**self.known_types())
        self.widened = self.context.device_type == "cpu" and self.computes_in_float16(symbol)
        if self.widened:
            self.widen(symbol)
        self.executors: OrderedDict[Any, tuple[Any, int]] = OrderedDict()

    def known_types(self) -> dict[str, Any]:
        return {
            **self.dtypes,
            **{k: v.dtype for k, v in self.weights.items() if k in self.arguments},
        }

    def computes_in_float16(self, symbol: str) -> bool:
        """A graph that only stores float16, or rounds through it, needs no float16 kernel."""
        nodes = json.loads(symbol)["nodes"]
        layers = {node["name"] for node in nodes if node["op"] not in ("null", "Cast", "cast")}
        values = self.symbol.get_internals()
        dtypes = values.infer_type(**self.known_types())[1] or ()
        return any(t is np.float16 and values[i].name in layers for i, t in enumerate(dtypes))

    def widen(self, symbol: str) -> None:
        """Compute in float32. Callers still send and get the checkpoint's own types."""
        self.symbol = self.mx.sym.load_json(in_float32(symbol))
        self.dtypes = {k: "float32" if v == "float16" else v for k, v in self.dtypes.items()}
        for name, array in self.weights.items():
            if array.dtype is np.float16:
                self.weights[name] = array.astype("float32")
        self.argument_types = self.symbol.infer_type(**self.known_types())[0]

    def describe(self) -> dict[str, Any]:
        return {
            "device": "gpu:0" if self.context.device_type == "gpu" else "cpu",
            "output_dtypes": [dtype.__name__.rstrip("_") for dtype in self.output_types],
            "widened": self.widened,
        }

    def infer(self, shapes: list[Any]) -> tuple[list[Any], list[Any]]:
        """The shapes of every argument and output, given those of the inputs."""
        known = {k: v.shape for k, v in self.weights.items() if k in self.arguments}
        known.update(zip(self.dtypes, map(tuple, shapes)))  # noqa: B905
        try:
            arguments, outputs, _ = self.symbol.infer_shape(**known)
        except Exception as error:
            raise ShapesDoNotFit(plain_words(error)) from error
        if outputs is None or any(size <= 0 for shape in outputs for size in shape):
            raise ShapesDoNotFit("they leave an output empty, or of unknown shape")
        return arguments, outputs

    def run(self, tensors: list[Any]) -> list[Any]:
        key = tuple(tensor.shape for tensor in tensors)
        # Taken out while it runs, so that an executor that fails is not used again.
        if key in self.executors:
            executor, size = self.executors.pop(key)
        else:
            with quiet():
                executor, size = self.bind(tensors)
        for position, name in enumerate(self.dtypes):
            executor.arg_dict[name][:] = tensors[position]
        outputs = [output.asnumpy() for output in executor.forward(is_train=False)]
        self.executors[key] = executor, size
        if self.widened:
            return [output.astype(self.output_types[i]) for i, output in enumerate(outputs)]
        return outputs

    def bind(self, tensors: list[Any]) -> tuple[Any, int]:
        shapes, _ = self.infer([tensor.shape for tensor in tensors])
        size = sum(tensor.nbytes for tensor in tensors)
        while self.executors and (
            len(self.executors) >= MAX_EXECUTORS
            or size + sum(held for _, held in self.executors.values()) > MAX_BOUND_INPUT_BYTES
        ):
            self.executors.popitem(last=False)
        arguments = [
            self.weights[name]
            if name in self.weights
            else self.mx.nd.zeros(shapes[i], self.context, self.argument_types[i])
            for i, name in enumerate(self.arguments)
        ]
        states = [self.weights[name] for name in self.states]
        return self.symbol.bind(self.context, arguments, grad_req="null", aux_states=states), size


@contextmanager
def quiet() -> Iterator[None]:
    """MXNet logs the same notices at every bind. Its errors still arrive as exceptions."""
    saved = os.dup(2)
    os.dup2(1, 2)  # The parent discards this process's standard output.
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def with_plain_labels(symbol: str, loss_heads: list[int]) -> str:
    """Give each loss head a label of its own, whose shape MXNet can always work out."""
    graph = json.loads(symbol)
    nodes = graph["nodes"]
    for index in loss_heads:
        inputs = nodes[index]["inputs"]
        inputs[1:] = [[len(nodes), 0, 0]]
        graph["arg_nodes"].append(len(nodes))
        nodes.append({"op": "null", "name": f"__unused_label_{index}", "inputs": []})
    graph.pop("node_row_ptr", None)
    return json.dumps(graph, ensure_ascii=False)


def in_float32(symbol: str) -> str:
    graph = json.loads(symbol)
    for node in graph["nodes"]:
        for spelling in ("param", "attr", "attrs"):
            for key, value in node.get(spelling, {}).items():
                node[spelling][key] = WIDER_ATTRIBUTES.get((key, str(value)), value)
    return json.dumps(graph, ensure_ascii=False)


def plain_words(error: BaseException) -> str:
    """MXNet's message, without its C++ stack, source positions and failed expression."""
    text = str(error).partition("Stack trace")[0]
    lines = [line for line in text.splitlines() if not re.match(r"\s*(Traceback|File |\[bt)", line)]
    noise = r"MXNetError:|\[\d\d:\d\d:\d\d\]|\S+\.(cc|cu|h|hpp):\d+:|Check failed:.*?: (?=\S)"
    return " ".join(re.sub(noise, "", " ".join(lines)).split())[:400] or type(error).__name__


_WIRE = runpy.run_path(str(Path(__file__).parents[2] / "isolation" / "wire.py"))
exit_with = _WIRE["exit_with"]  # a released name


def main() -> None:
    model: Any = None

    def handle(message: dict[str, Any], tensors: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        nonlocal model
        action = message.pop("action")
        if action == "import":
            return {"version": __import__("mxnet").__version__}, []
        if action == "load":
            model = Model(**message)
            return model.describe(), []
        if action == "infer":
            return {"shapes": model.infer(message["shapes"])[1]}, []
        return {}, model.run(tensors)

    _WIRE["answer_calls"](handle, lambda error: (plain_words(error), type(error) is ShapesDoNotFit))


if __name__ == "__main__":
    main()
