"""`type: onnx`: any ONNX model on tensors, and an encoder with a tokenizer on text too."""

from collections.abc import Callable, Sequence
from pathlib import Path

import onnxruntime as ort

from modelyard.core.contracts import LoadOptions, TextInterface
from modelyard.core.errors import LoadError, ModelUnavailable
from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature, TensorSpec
from modelyard.core.tensors import Tensors
from modelyard.runtimes.changing_files import FileStamps
from modelyard.runtimes.onnx.files import find_graph, text_folder
from modelyard.runtimes.onnx.graph import Graph, read_graph
from modelyard.runtimes.onnx.session import device_of, open_session, run_failure
from modelyard.runtimes.onnx.text import TextTasks, read_text_tasks
from modelyard.runtimes.onnx.values import describe_port


def load(path: Path, options: LoadOptions) -> "OnnxRuntime":
    options.progress("reading the graph")
    file = find_graph(path)
    stamps = FileStamps([file])
    graph = read_graph(file)
    data_stamps = FileStamps(list(graph.external_data.values()))
    options.progress("optimising the graph")
    runtime = OnnxRuntime(graph, open_session(graph, options))
    if folder := text_folder(file):
        options.progress("warming up")
        signature = runtime.signatures[DEFAULT_SIGNATURE]
        runtime.offer(read_text_tasks(folder, signature, runtime.run, options))
    stamps.require_unchanged()
    data_stamps.require_unchanged()
    return runtime


def describe(runtime: "OnnxRuntime", warn: Callable[[str], None]) -> dict[str, int | str]:
    """What `modelyard inspect` shows besides the signatures."""
    graph = runtime.graph
    details: dict[str, int | str] = {
        "file": graph.file.name,
        "written by": graph.producer,
        "opsets": ", ".join(f"{domain} {version}" for domain, version in graph.opsets.items()),
        "external data files": len(graph.external_data),
        "random operators": ", ".join(graph.random_operators),
    }
    return {name: value for name, value in details.items() if value}


class OnnxRuntime:
    def __init__(self, graph: Graph, session: ort.InferenceSession) -> None:
        self.graph, self.device = graph, device_of(session)
        self.text: TextInterface | None = None
        self._session: ort.InferenceSession | None = session
        self._tasks: TextTasks | None = None
        # A session leaves out the inputs that have an initializer, as older files list weights.
        self._inputs, self._outputs = (
            {one.name: describe_port(one, is_input, one.name in graph.ranked) for one in arguments}
            for is_input, arguments in (
                (True, session.get_inputs()),
                (False, session.get_outputs()),
            )
        )
        inputs = tuple(port.spec for port in self._inputs.values())
        outputs = tuple(spec for port in self._outputs.values() for spec in port.specs)
        if len({spec.name for spec in outputs}) < len(outputs):
            raise LoadError(
                "A map's keys are served as NAME_keys, and the graph has an output of that name",
                "Rename that output.",
            )
        signature = Signature(
            DEFAULT_SIGNATURE,
            inputs,
            outputs,
            stateful=bool(graph.random_operators),
            fixed_batch=_declared_rows(inputs),
        )
        self.signatures = {DEFAULT_SIGNATURE: signature}

    def offer(self, tasks: TextTasks | None) -> None:
        if tasks:
            self._tasks, self.text = tasks, tasks.interface
            self.signatures |= tasks.signatures

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        if self._tasks and signature != DEFAULT_SIGNATURE:
            return self._tasks.predict(signature, inputs)
        return self.run(inputs)

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        """The graph itself. By default, all of its outputs."""
        if self._session is None:
            raise ModelUnavailable("The model is closed.")
        names = list(outputs or self._outputs)
        feeds = {name: port.to_value(inputs[name]) for name, port in self._inputs.items()}
        try:
            values = self._session.run(names, feeds)
        except Exception as error:  # Its errors share no base class.
            raise run_failure(error, bool(feeds)) from None
        tensors: Tensors = {}
        for name, value in zip(names, values, strict=True):
            tensors |= self._outputs[name].to_tensors(value)
        return tensors

    def close(self) -> None:
        self._session = None


def _declared_rows(inputs: Sequence[TensorSpec]) -> int | None:
    sizes = {spec.shape[spec.batch_axis] if spec.shape else None for spec in inputs}
    return (sizes.pop() or None) if len(sizes) == 1 else None
