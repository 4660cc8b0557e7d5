"""The process that holds one checkpoint in MXNet."""

from collections.abc import Sequence
from pathlib import Path

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InvalidRequest
from modelyard.core.tensors import Tensor
from modelyard.runtimes.changing_files import PrivateCopy
from modelyard.runtimes.isolation.child_process import ChildProcess, Launch, StartStep
from modelyard.runtimes.mxnet.checkpoint import Checkpoint, Shape
from modelyard.runtimes.mxnet.native.environment import (
    PREBUILT_REMEDY,
    find_interpreter,
    process_variables,
)
from modelyard.runtimes.mxnet.symbol import LOSS_HEADS
from modelyard.runtimes.text_files import read_text

_MXNET_SETTINGS = {
    # One request runs at a time, so the threaded engine would only add hand-overs.
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    # Fused oneDNN operators would keep a copy of the weights in each executor. They also
    # give wrong answers on some residual networks, such as LFFD.
    "MXNET_SUBGRAPH_BACKEND": "NONE",
    # By default a kernel is kept for every shape ever seen.
    "MXNET_MKLDNN_CACHE_NUM": "32",
    "DNNL_PRIMITIVE_CACHE_CAPACITY": "256",
    # OpenMP's threads would spin for 10 ms after each batch, on cores that the ingress needs.
    "GOMP_SPINCOUNT": "1000",
    "MXNET_CUDNN_AUTOTUNE_DEFAULT": "0",
}
_REPAIR = f"Repair or delete that environment, or {PREBUILT_REMEDY}"


def mxnet_launch(
    python: Path,
    script: Path,
    load: StartStep,
    threads: int | None,
    descriptors: Sequence[int] = (),
) -> Launch:
    """For a script that answers the action `import`, then `load`.

    Its standard output is dropped, since MXNet prints every argument at a bad shape.
    """
    steps = StartStep({"action": "import"}, f"{python} cannot import MXNet", _REPAIR), load
    variables = _MXNET_SETTINGS | process_variables(python)
    return Launch(
        "MXNet's process",
        python,
        script,
        variables,
        steps,
        _REPAIR,
        threads,
        descriptors=descriptors,
    )


class Child:
    """For one thread at a time, except `check_health` and `close`."""

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        # A restart must load the model that the labels and the signature were read for.
        symbol = read_text(checkpoint.symbol_path)
        self._params = PrivateCopy(checkpoint.params_path)
        try:
            python = find_interpreter(options)
            options.progress("loading the checkpoint in MXNet")
            load = _load_step(checkpoint, symbol, self._params.path, options.gpu)
            script = Path(__file__).with_name("worker.py")
            self._process = ChildProcess(
                mxnet_launch(python, script, load, options.threads, [self._params.descriptor])
            )
        except BaseException:
            self._params.close()
            raise
        description = self._process.description
        self.device: str = description["device"]
        self.output_dtypes: list[str] = description["output_dtypes"]
        if description["widened"]:
            options.warn("MXNet lacks float16 kernels for a CPU, so this model runs in float32.")

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape] | None:
        """None where the inputs would not fit. Nothing is run."""
        try:
            answer, _ = self._process.call({"action": "infer", "shapes": input_shapes})
        except InvalidRequest:
            return None
        return [tuple(shape) for shape in answer["shapes"]]

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self._process.call({"action": "run"}, inputs)[1]

    def check_health(self) -> None:
        self._process.check_health()

    def close(self) -> None:
        self._process.close()
        self._params.close()


def _load_step(checkpoint: Checkpoint, symbol: str, params: str, gpu: bool) -> StartStep:
    message = {
        "action": "load",
        "symbol": symbol,
        "params": params,
        "dtypes": {spec.name: spec.dtype for spec in checkpoint.inputs},
        "loss_heads": [i for i, n in enumerate(checkpoint.graph.nodes) if n.op in LOSS_HEADS],
        "gpu": gpu,
    }
    return StartStep(
        message,
        f"MXNet cannot load {checkpoint.symbol_path.name} with {checkpoint.params_path.name}",
        "Check that they were saved together, and use only this MXNet's built-in operators.",
    )
